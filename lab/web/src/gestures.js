// Zooming and panning, by wheel, drag and pinch, on any canvas of the time axis.

import { pan, update, zoom } from "./state.js";
import { theme, timeOf } from "./theme.js";

/** A pointer that moves less than this many pixels while it is down has clicked. */
const CLICK_SLACK = 4;

/**
 * What a canvas does beside zooming and panning. `hover` is given null when the pointer is not over it.
 * @typedef {object} Handlers
 * @property {(event: MouseEvent | null) => void} [hover]
 * @property {(event: MouseEvent) => void} [click]
 * @property {(pixels: number) => void} [scroll]
 */

/**
 * @param {HTMLElement} canvas
 * @param {Handlers} handlers
 */
export function addGestures(canvas, { hover, click, scroll } = {}) {
  /** @type {Map<number, PointerEvent>} The pointers that are down, as last seen. */
  const pointers = new Map();
  let travelled = 0;
  const width = () => theme.right - theme.left;

  canvas.addEventListener(
    "wheel",
    (event) => {
      if (event.offsetX < theme.left) return;
      event.preventDefault();
      const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 2 * theme.rem;
      if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        pan(((event.deltaX || event.deltaY) * unit) / width());
      } else {
        // A pinch on a touchpad comes as a wheel with Ctrl, in smaller steps.
        zoom(Math.exp(event.deltaY * unit * (event.ctrlKey ? 0.01 : 0.003)), timeOf(event.offsetX));
      }
      hover?.(null);
    },
    { passive: false },
  );

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    travelled = pointers.size > 1 ? Infinity : 0;
  };

  canvas.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) {
      update({ cursor: event.offsetX >= theme.left ? timeOf(event.offsetX) : null });
      hover?.(event);
      return;
    }
    const [across, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
    const other = [...pointers.values()].find((it) => it !== last);
    pointers.set(event.pointerId, event);
    travelled += Math.hypot(across, down);
    if (other) {
      const [before, now] = [last, event].map((it) => Math.max(20, Math.abs(it.clientX - other.clientX)));
      zoom(before / now, timeOf(other.clientX - canvas.getBoundingClientRect().left));
    } else if (travelled >= CLICK_SLACK) {
      pan(-across / width());
      scroll?.(-down);
      hover?.(null);
    }
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onclick = (event) => travelled < CLICK_SLACK && click?.(event);
  canvas.onpointerleave = () => {
    update({ cursor: null });
    hover?.(null);
  };
}
