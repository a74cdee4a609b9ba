// Holds the page that `--html` writes, in a frame that can reach nothing of the playground's but by messages.

import { byId, make } from "./dom.js";
import { showDropTarget } from "./drop.js";

/** @typedef {{ view: string, dark: boolean, projector: boolean }} Display */

/** More than the timeline ever needs to describe its view. */
const MOST_VIEW = 4096;

/** A file that is dragged in over the frame would never be seen outside it. */
const FORWARD_DRAGS = `<script>
addEventListener("dragenter", (event) => {
  if (event.dataTransfer.types.includes("Files")) parent.postMessage({ lagvisor: "drag" }, "*");
});
</script>`;

export class Timeline {
  /** @type {HTMLIFrameElement | undefined} */
  #frame;

  /**
   * @param {() => Display} wanted
   * @param {(display: Display) => void} onChange Called when the reader has changed it in the frame.
   */
  constructor(wanted, onChange) {
    addEventListener("message", ({ source, data }) => {
      if (!this.#frame || source !== this.#frame.contentWindow) return;
      if (data?.lagvisor === "drag") showDropTarget();
      if (data?.lagvisor === "ready") this.set(wanted());
      if (data?.lagvisor === "changed" && typeof data.view === "string" && data.view.length <= MOST_VIEW) {
        onChange({ view: data.view, dark: data.dark === true, projector: data.projector === true });
      }
    });
  }

  /** @param {string | undefined} html */
  show(html) {
    // A new frame each time, as loading into an old one would add to the browser's history.
    this.#frame =
      html === undefined ? undefined : make("iframe", { title: "Timeline", srcdoc: html + FORWARD_DRAGS });
    this.#frame?.setAttribute("sandbox", "allow-scripts allow-downloads");
    byId("timeline").replaceChildren(...(this.#frame ? [this.#frame] : []));
  }

  /** @param {Partial<Display>} display */
  set(display) {
    this.#frame?.contentWindow?.postMessage({ lagvisor: "set", ...display }, "*");
  }
}
