// What lab/views/src/page gives the script. Times are nanoseconds since a run's `origin`.

export interface Data {
  title: string;
  subtitle: string;
  runs: RunData[];
  findings: Finding[];
  tables: string;
}

export interface RunData {
  name: string;
  score: string | null;
  warnings: string[];
  /** In whole seconds. */
  origin: number;
  start: number;
  end: number;
  warmup: number;
  tasks: { name: string; pool: string; pick?: string }[];
  lanes: Lane[];
  groups: { name: string; guest: boolean; picks: [alone: string, contested: string] | null }[];
  ran: number[];
  marks: { count: number; packed: string; phrases: string[] };
  gaps: [from: number, to: number][];
  /** When the events do not say what a lane did. */
  unknown: [lane: number, times: [from: number, to: number]][];
  rates: Rate[];
  /** The policy's own numbers for each task, and the time from which they are not known. */
  values: { task: number; name: string; changes: [at: number, value: string][] }[];
  values_end: number | null;
  pools: Waits[];
}

export interface Lane {
  name: string;
  group: number;
  core: number;
  number: number;
  vcpu: number | null;
  traced: boolean;
}

export interface Rate {
  name: string;
  unit: string;
  start: number;
  width: number;
  values: number[];
}

export interface Waits {
  name: string;
  members: number;
  count: number;
  p50: number;
  p99: number;
  task: number;
  from: number;
  to: number;
  bins: [power: number, count: number][];
}

export interface Finding {
  label: string;
  headline: string;
  parts: [question: string, answer: string][];
  run: number;
  task: number | null;
  from: number;
  to: number;
  whole: boolean;
}
