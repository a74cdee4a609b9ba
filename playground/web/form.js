// The form that chooses a scenario, its policies and its switches.

import { BOTH, readChoices, writeChoices } from "./choices.js";
import { byId, make, refill } from "./dom.js";
import { scenarioFile } from "./paths.js";

/** @import { Choices } from "./choices.js" */
/** @import { Catalogue } from "./types.js" */
/** @import { Workspace } from "./workspace.js" */

const STATES = [
  ["", "as the policy has it"],
  ["true", "on"],
  ["false", "off"],
  [BOTH, "compare on and off"],
];

export class Form {
  #catalogue;
  #workspace;
  #run;
  /** @type {Choices} */
  #choices = fresh("nine-on-eight", true);

  /**
   * @param {Catalogue} catalogue
   * @param {Workspace} workspace
   * @param {(line: string) => void} run
   */
  constructor(catalogue, workspace, run) {
    const workloads = catalogue.suite.map((name) => ({ name, title: "", baseline: false, variants: [] }));
    this.#catalogue = { ...catalogue, scenarios: [...catalogue.scenarios, ...workloads] };
    this.#workspace = workspace;
    this.#run = run;
    byId("scope").onchange = () => this.#drawSwitches();
  }

  /** The line for what was last chosen. At first, that is a known failure beside its cure. */
  get line() {
    return writeChoices(this.#choices);
  }

  /**
   * Shows the choices of `line`, if it has any.
   * @param {string} line
   */
  show(line) {
    this.#choices = readChoices(line) ?? this.#choices;
    const { scenario, policies, variants } = this.#choices;
    const known = this.#catalogue.scenarios.find(({ name }) => [name, scenarioFile(name)].includes(scenario));
    const own = this.#workspace.paths().filter((path) => !path.includes("/"));

    const files = new Set([...own.filter((path) => path.endsWith(".toml")), ...(known ? [] : [scenario])]);
    const scenarios = this.#catalogue.scenarios.map(({ name, title }) => [
      name,
      title ? `${name}: ${title}` : name,
    ]);
    const onScenario = (/** @type {string} */ name) => {
      const hasBaseline = this.#catalogue.scenarios.some((it) => it.name === name && it.baseline);
      this.#change(fresh(name, hasBaseline));
    };
    const options = [...scenarios, ...[...files].map((path) => [path, path])];
    refill(byId("scenario-choice"), [select("scenario", options, known?.name ?? scenario, onScenario)]);

    const summaries = new Map([
      ...(known?.baseline === false ? [] : [pair("baseline", "the kernel that had this scenario's fault")]),
      ...this.#catalogue.policies.map(({ name, summary }) => pair(name, summary)),
      ...own.filter((path) => path.endsWith(".rhai")).map((path) => pair(path, "your script, in the editor")),
    ]);
    refill(
      byId("policies"),
      boxes("policy", [...summaries.keys()], policies, summaries, (policies) => this.#change({ policies })),
    );
    const variantBoxes = boxes("variant", known?.variants ?? [], variants, new Map(), (variants) =>
      this.#change({ variants }),
    );
    refill(byId("variants"), variantBoxes);
    byId("variant-choice").hidden = variantBoxes.length === 0;
    this.#drawSwitches();
  }

  /**
   * The line for what was last chosen, with one more policy.
   * @param {string} policy
   */
  lineWith(policy) {
    return writeChoices({ ...this.#choices, policies: [...this.#choices.policies, policy] });
  }

  #drawSwitches() {
    const [scope, { switches }] = [/** @type {HTMLSelectElement} */ (byId("scope")).value, this.#choices];
    const rows = this.#catalogue.switches.map(({ name, summary }) => {
      const choice = select(`switch ${name}`, STATES, switches.get(scope + name) ?? "", (state) => {
        const changed = new Map(switches).set(scope + name, state);
        if (state === "") changed.delete(scope + name);
        this.#change({ switches: changed });
      });
      return make("label", {}, make("code", {}, name), choice, make("small", {}, summary));
    });
    refill(byId("switches"), rows);
    byId("switch-count").textContent = switches.size > 0 ? ` (${switches.size} changed)` : "";
  }

  /** @param {Partial<Choices>} changes */
  #change(changes) {
    this.#run(writeChoices({ ...this.#choices, ...changes }));
  }
}

/**
 * @param {string} scenario
 * @param {boolean} hasBaseline
 * @returns {Choices}
 */
function fresh(scenario, hasBaseline) {
  const policies = hasBaseline ? ["baseline", "lagvisor"] : ["lagvisor"];
  return { scenario, policies, variants: [], switches: new Map(), rest: [] };
}

/** @type {(key: string, value: string) => [string, string]} */
const pair = (key, value) => [key, value];

/**
 * @param {string} id
 * @param {string[][]} options The value and the label of each.
 * @param {string} chosen
 * @param {(value: string) => void} onChange
 */
function select(id, options, chosen, onChange) {
  const items = options.map(([value, label]) => make("option", { value, selected: value === chosen }, label));
  /** @type {HTMLSelectElement} */
  const element = make("select", { id, onchange: () => onChange(element.value) }, ...items);
  return element;
}

/**
 * A check box for each name that is offered or chosen. The chosen ones keep the order in which they were ticked.
 * @param {string} kind
 * @param {string[]} offered
 * @param {string[]} chosen
 * @param {Map<string, string>} summaries
 * @param {(chosen: string[]) => void} onChange
 */
function boxes(kind, offered, chosen, summaries, onChange) {
  return [...new Set([...offered, ...chosen])].map((name) => {
    const checked = chosen.includes(name);
    const onchange = () => onChange(checked ? chosen.filter((other) => other !== name) : [...chosen, name]);
    const box = make("input", { type: "checkbox", id: `${kind} ${name}`, checked, onchange });
    return make("label", { title: summaries.get(name) ?? "" }, box, name);
  });
}
