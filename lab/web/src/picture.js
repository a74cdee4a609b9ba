// Saves the headline and the timeline, as they are shown, as a PNG that is sharp enough for a slide.

import { byId, make } from "./dom.js";
import { data, paintAll, state } from "./state.js";
import { theme } from "./theme.js";

/** The least number of the picture's pixels for each of the page. */
const SHARPNESS = 2;

/**
 * Copies what `node` shows: its canvases, its text, and its samples of colours and lines.
 * @param {CanvasRenderingContext2D} context
 * @param {Node} node
 */
function copy(context, node) {
  if (node instanceof Text && node.parentElement) {
    const [range, { right }] = [new Range(), node.parentElement.getBoundingClientRect()];
    setText(context, node.parentElement);
    for (const { 0: word, index } of node.data.matchAll(/\S+/g)) {
      range.setStart(node, index);
      range.setEnd(node, index + word.length);
      const { left, top, width, height } = range.getBoundingClientRect();
      if (width > 0 && left + width <= right + 1) context.fillText(word, left, top + height / 2, width + 1);
    }
  }
  if (!(node instanceof HTMLElement) || node.matches("nav, [hidden], .pane .note")) return;
  const [{ left, top, width, height }, style] = [node.getBoundingClientRect(), getComputedStyle(node)];
  if (node instanceof HTMLCanvasElement) {
    if (width * height > 0) context.drawImage(node, left, top, width, height);
  } else if (node instanceof HTMLSelectElement) {
    setText(context, node);
    context.fillText(node.value, left + 4, top + height / 2, width);
  } else if (node.matches("i")) {
    const dashes = node.matches(".dashed") ? [0, 0.375, 0.75] : [0];
    context.fillStyle = node.matches(".line") ? style.color : style.backgroundColor;
    for (const at of dashes)
      context.fillRect(left + at * width, top, dashes.length > 1 ? width / 4 : width, height);
  } else {
    for (const child of node.childNodes) copy(context, child);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Element} element Whose style the text gets.
 */
function setText(context, element) {
  const { fontWeight, fontSize, fontFamily, color } = getComputedStyle(element);
  Object.assign(context, {
    font: `${fontWeight} ${fontSize} ${fontFamily}`,
    fillStyle: color,
    textBaseline: "middle",
  });
}

export function savePicture() {
  const scale = Math.max(SHARPNESS, theme.scale);
  document.body.classList.add("saving");
  state.cursor = null;
  theme.scale = scale;
  paintAll();

  const [heading, timeline] = [byId("heading"), byId("timeline")];
  const [above, below] = [heading, timeline].map((it) => it.getBoundingClientRect());
  const top = above.height + theme.rem;
  const picture = make("canvas", "");
  [picture.width, picture.height] = [Math.max(above.right, below.width), top + timeline.scrollHeight].map(
    (it) => Math.ceil(it * scale),
  );
  const context = picture.getContext("2d");
  if (!context) throw new Error("this browser draws no canvas");
  context.fillStyle = theme.paper;
  context.fillRect(0, 0, picture.width, picture.height);
  context.setTransform(scale, 0, 0, scale, 0, (theme.rem / 2 - above.top) * scale);
  copy(context, heading);
  context.setTransform(scale, 0, 0, scale, 0, (top - below.top + timeline.scrollTop) * scale);
  copy(context, timeline);
  document.body.classList.remove("saving");
  theme.scale = devicePixelRatio;
  paintAll();

  const anchor = make("a", "");
  anchor.download = `${data.title.match(/[\w-]+/)?.[0] ?? "timeline"}.png`;
  anchor.href = picture.toDataURL();
  anchor.click();
}
