// What lab/views/src/page gives the script. Times are nanoseconds since a run's `origin`.

export interface Data {
  title: string;
  subtitle: string;
  runs: RunData[];
  findings: Finding[];
  /** What a task's cells hold. */
  columns: string[];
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
  figures: { name: string; text: string; worst: [what: Worst, task: number] | null }[];
  tasks: Task[];
  lanes: Lane[];
  groups: Group[];
  /** Each pool's time on CPUs, as a percentage of one. */
  shares: [pool: string, share: string][];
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

/** A task's longest wait, or its slowest loop. */
export type Worst = "wait" | "loop";

export interface Task {
  name: string;
  pool: string;
  /** Why it wins a pick against others, if that is by its class. */
  pick?: string;
  kind: "thread" | "vcpu" | "worker";
  in_guest: boolean;
  class: string | null;
  ran: number;
  /** Its row of the report's tables, with tabs between the cells. */
  cells: string;
  wait?: [from: number, to: number];
  loop?: [from: number, to: number];
  /** The least and the most. */
  lag?: [at: number, lag: number][];
}

export interface Group {
  name: string;
  guest: boolean;
  picks: [alone: string, contested: string] | null;
  /** The wording of its kernel's other decisions. */
  phrases: string[];
  figures: [name: string, text: string][];
}

export interface Lane {
  name: string;
  group: number;
  core: number;
  number: number;
  vcpu: number | null;
  traced: boolean;
  busy: string | null;
}

export interface Rate {
  name: string;
  unit: string;
  /** The report's figure for all that it measured. */
  overall: string | null;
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
