// The words around the timeline: the headline, the finding, the story of what is selected, and the legend.

import { describe } from "./describe.js";
import { byId, link, make, refill, table, terms } from "./dom.js";
import { findings } from "./findings.js";
import { typeset } from "./format.js";
import { goTo, openFinding } from "./selection.js";
import { data, runs, state, update } from "./state.js";
import { legend, theme } from "./theme.js";

export function drawFinding() {
  const { finding } = state;
  const withRun = (/** @type {number} */ run, /** @type {string} */ text) =>
    runs.length > 1 ? `${data.runs[run].name}: ${text}` : text;
  const list = /** @type {HTMLSelectElement} */ (byId("findings"));
  const all = findings.some(({ key }) => key === finding.key) ? findings : [...findings, finding];
  const index = all.findIndex(({ key }) => key === finding.key);
  refill(list, [finding.key], () =>
    all.map((it, own) =>
      Object.assign(make("option", "", withRun(it.run, it.label)), { selected: own === index }),
    ),
  );
  list.onchange = () => openFinding(all[list.selectedIndex]);
  refill(byId("findings-title"), [finding.key], () => [`Finding ${index + 1} of ${all.length}`]);
  refill(byId("headline"), [finding.key], () => [withRun(finding.run, typeset(finding.headline))]);
  refill(byId("story"), [finding.key], () => {
    const more = runs[finding.run].isWait(finding.mark) && finding.parts.length > 0;
    return [
      make("dl", "", ...terms(finding.parts.map(([question, answer]) => [question, typeset(answer)]))),
      more ? link("Select this wait, to follow its tasks", () => goTo(runs[finding.run], finding.mark)) : "",
    ];
  });
}

export function drawDetails() {
  const [details, { picked }] = [byId("details"), state];
  const place = picked ? [runs.indexOf(picked.run), picked.lane, picked.mark, picked.group, picked.at] : [];
  details.hidden = !picked;
  refill(details, place, () => {
    if (!picked) return [];
    /** @type {(words: import("./phrases.js").Words) => Node | string} */
    const inline = (words) =>
      typeof words === "string" ? words : link(words.text, () => goTo(picked.run, words.mark));
    /** @type {(piece: import("./phrases.js").Piece) => Node | string} */
    const render = (piece) =>
      typeof piece === "object" && "rows" in piece
        ? table(
            piece.head,
            piece.rows.map((row) => row.map(inline)),
          )
        : inline(piece);
    const { title, summary, parts } = describe(picked);
    const answered = parts().filter(([, ...answer]) => answer.some((piece) => piece !== ""));
    const close = make("button", "close", "×");
    close.ariaLabel = "Close";
    close.onclick = () => update({ picked: null });
    const body = terms(answered.map(([question, ...answer]) => [question, ...answer.map(render)]));
    for (const scrolled of [details, byId("panel")]) scrolled.scrollTop = 0;
    return [close, make("h2", "", title), body.length > 0 ? make("dl", "", ...body) : make("p", "", summary)];
  });
}

/**
 * The share of a CPU that an entry of the legend has in each run.
 * @param {string} key
 */
function sharesOf(key) {
  const shares = data.runs.map(({ shares, tasks }) =>
    legend.by === "pool"
      ? shares.find(([pool]) => pool === key)?.[1]
      : tasks.find((task) => task.name === key)?.cells.split("\t")[data.columns.indexOf("CPU")],
  );
  return `${shares.map((share) => share || "none").join(" and ")} of a CPU`;
}

export function drawLegend() {
  const swatch = (/** @type {string} */ colour) => {
    const made = make("i", "");
    made.style.backgroundColor = colour;
    return made;
  };
  refill(byId("legend"), [theme.ink, state.highlighted], () => {
    const keys = legend.keys.map((key, index) => {
      const isOn = state.highlighted === key;
      const button = make(
        "button",
        "key",
        swatch(theme.palette[index]),
        isOn ? `${key}: ${sharesOf(key)}` : key,
      );
      button.ariaPressed = String(isOn);
      button.title = sharesOf(key);
      button.onclick = () => update({ highlighted: isOn ? null : key });
      return button;
    });
    return [...keys, legend.isWhole ? "" : make("span", "key", swatch("var(--other)"), "others")];
  });
}
