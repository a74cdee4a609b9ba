// The words around the timeline: the headline, the findings, the reason for what was clicked, and the legend.

import { describe } from "./describe.js";
import { byId, make, terms } from "./dom.js";
import { typeset } from "./format.js";
import { data, state, update } from "./state.js";
import { legend, theme } from "./theme.js";

/** @param {(finding: import("./data.js").Finding) => void} open */
export function fillFindings(open) {
  const ofRun = (/** @type {number} */ run, /** @type {string} */ text) =>
    data.runs.length > 1 ? `${data.runs[run].name}: ${text}` : text;
  const list = /** @type {HTMLSelectElement} */ (byId("findings"));
  const index = data.findings.indexOf(state.finding);
  list.replaceChildren(
    ...data.findings.map((finding) => make("option", "", ofRun(finding.run, finding.label))),
  );
  list.selectedIndex = index;
  list.onchange = () => open(data.findings[list.selectedIndex]);
  byId("findings-title").textContent = `Finding ${index + 1} of ${data.findings.length}`;
  byId("headline").textContent = ofRun(state.finding.run, typeset(state.finding.headline));
  byId("story").replaceChildren(
    ...terms(state.finding.parts.map(([question, answer]) => [question, typeset(answer)])),
  );
}

/** @type {typeof state.picked} */
let described = null;

export function drawDetails() {
  if (described === state.picked) return;
  described = state.picked;
  const details = byId("details");
  details.hidden = !described;
  if (!described) return;
  const { title, summary, parts } = describe(described);
  const close = make("button", "", "×");
  close.ariaLabel = "Close";
  close.onclick = () => update({ picked: null });
  const body = parts.length > 0 ? make("dl", "", ...terms(parts)) : make("p", "", summary);
  details.replaceChildren(close, make("h2", "", title), body);
  details.scrollIntoView({ block: "nearest" });
}

/** @param {() => void} restyle */
export function fillLegend(restyle) {
  const swatch = (/** @type {string} */ colour) => {
    const made = make("i", "");
    made.style.background = colour;
    return made;
  };
  const keys = legend.keys.map((key, index) => {
    const button = make("button", "key", swatch(theme.palette[index]), key);
    button.ariaPressed = String(state.highlighted === key);
    button.onclick = () => {
      update({ highlighted: state.highlighted === key ? null : key });
      restyle();
    };
    return button;
  });
  const others = legend.isWhole ? [] : [make("span", "key", swatch("var(--other)"), "others")];
  byId("legend").replaceChildren(...keys, ...others);
}
