// What the form chooses, as a command line and back. The line is the only place where the choices are kept.

import { firstCommand, join } from "./words.js";

/**
 * @typedef {object} Choices
 * @property {string} scenario
 * @property {string[]} policies
 * @property {string[]} variants
 * @property {Map<string, string>} switches For each key: "true", "false", or `BOTH`.
 * @property {string[]} rest Any other options.
 */

export const BOTH = "true,false";
const SWITCH = /^((?:vm\.\*\.)?sched\.\w+)=(true|false|true,false)$/;

/**
 * The choices of a line that runs a scenario.
 * @param {string} line
 */
export function readChoices(line) {
  const [program, verb, scenario, ...words] = firstCommand(line);
  if (program !== "lagvisor" || !["run", "compare", "sweep", "explain"].includes(verb)) return undefined;
  if (scenario === undefined || scenario.startsWith("-")) return undefined;
  /** @type {Choices} */
  const choices = { scenario, policies: [], variants: [], switches: new Map(), rest: [] };
  for (let at = 0; at < words.length; at += 2) {
    const [option, value = ""] = [words[at], words[at + 1]];
    const [, key, state] = SWITCH.exec(value) ?? [];
    if (option === "--policy") choices.policies.push(...value.split(","));
    else if (option === "--vary" && value.startsWith("policy="))
      choices.policies.push(...value.slice(7).split(","));
    else if (option === "--variant") choices.variants.push(value);
    else if (key && (option === "--set" || option === "--vary")) choices.switches.set(key, state);
    else if (["--set", "--duration", "--seed", "--guest-policy"].includes(option))
      choices.rest.push(option, value);
    // The other options are not common to the commands that the form writes.
    else at -= 1;
  }
  return choices;
}

/**
 * `sweep` if a switch is to be tried both ways, `compare` for several policies, and otherwise `run`.
 * @param {Choices} choices
 */
export function writeChoices({ scenario, policies, variants, switches, rest }) {
  const verb = [...switches.values()].includes(BOTH) ? "sweep" : policies.length > 1 ? "compare" : "run";
  const words = ["lagvisor", verb, scenario, ...(verb === "run" ? ["--platform", "sim"] : [])];
  if (verb === "sweep" && policies.length > 1) words.push("--vary", `policy=${policies.join(",")}`);
  else words.push(...policies.flatMap((policy) => ["--policy", policy]));
  words.push(...variants.flatMap((variant) => ["--variant", variant]));
  for (const [key, state] of switches) words.push(state === BOTH ? "--vary" : "--set", `${key}=${state}`);
  return join([...words, ...rest]);
}
