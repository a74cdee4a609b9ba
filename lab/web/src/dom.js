// Makes and finds elements. Text only ever becomes text nodes.

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * A button that looks like a link.
 * @param {string} text
 * @param {() => void} action
 */
export function link(text, action) {
  const button = make("button", "link", text);
  button.onclick = action;
  return button;
}

/**
 * The items of a description list.
 * @param {[term: string, ...content: (Node | string)[]][]} parts
 */
export function terms(parts) {
  return parts.flatMap(([term, ...content]) => [make("dt", "", term), make("dd", "", ...content)]);
}

/**
 * A table whose first column names its rows.
 * @param {string[]} head Empty for none.
 * @param {(Node | string)[][]} rows
 */
export function table(head, rows) {
  const body = rows.map((cells) =>
    make("tr", "", ...cells.map((it, index) => make(index ? "td" : "th", "", it))),
  );
  const heading =
    head.length > 0 ? [make("thead", "", make("tr", "", ...head.map((it) => make("th", "", it))))] : [];
  return make("div", "table", make("table", "", ...heading, make("tbody", "", ...body)));
}

/** @type {WeakMap<Element, string>} */
const shownKeys = new WeakMap();

/**
 * Fills `element` anew, but only if `key` has changed, so that it does not lose the focus in every frame.
 * @param {Element} element
 * @param {unknown[]} key All that its content depends on.
 * @param {() => (Node | string)[]} content
 */
export function refill(element, key, content) {
  if (shownKeys.get(element) === String(key)) return;
  shownKeys.set(element, String(key));
  const index = [...element.querySelectorAll("button")].findIndex((it) => it === document.activeElement);
  element.replaceChildren(...content());
  const buttons = element.querySelectorAll("button");
  if (index >= 0) buttons[Math.min(index, buttons.length - 1)]?.focus({ preventScroll: true });
}
