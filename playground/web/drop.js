// Files from the user's machine, dropped on the page or chosen in a dialog.

import { byId } from "./dom.js";

/** Covers the page while a file is over it, or else the editor or the timeline's frame would take the file. */
export function showDropTarget() {
  byId("drop").hidden = false;
}

/** @param {(file: File) => void} take */
export function acceptFiles(take) {
  const chooser = /** @type {HTMLInputElement} */ (byId("chooser"));
  byId("choose").onclick = () => chooser.click();
  chooser.onchange = () => {
    if (chooser.files?.[0]) take(chooser.files[0]);
    chooser.value = "";
  };

  const target = byId("drop");
  addEventListener("dragenter", (event) => event.dataTransfer?.types.includes("Files") && showDropTarget());
  target.ondragleave = target.onpointermove = () => (target.hidden = true);
  target.ondragover = (event) => event.preventDefault();
  target.ondrop = (event) => {
    event.preventDefault();
    target.hidden = true;
    if (event.dataTransfer?.files[0]) take(event.dataTransfer.files[0]);
  };
}
