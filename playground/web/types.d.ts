/** Files by their paths. A dropped file stays a `Blob`, which is read piece by piece. */
export type Files = Map<string, string | Blob>;

/** What the program sends, each time with a body: see `src/browser.rs`. */
export type Event =
  | { kind: "output" }
  | { kind: "message"; label: string }
  | { kind: "progress" | "simulated"; fraction: number }
  | { kind: "file"; path: string; of: Written["of"] };

/** A file that a command wrote. */
export interface Written {
  path: string;
  of: "page" | "text" | "data";
  bytes: Uint8Array<ArrayBuffer>;
}

/** A command line, the folder that it runs in, and all the files that there are. */
export interface Job {
  line: string;
  folder: string;
  files: Files;
  /** Whether a command that can draw a timeline does so without `--html`. */
  draws: boolean;
}

export interface Outcome {
  status: number;
  output: string;
  /** What a terminal would show on standard error. */
  messages: { label: string; text: string }[];
  written: Written[];
}

export interface Progress {
  fraction: number;
  caption: string;
}

/** What an address holds. */
export interface Link {
  /** A page of the docs, "trace", or "" for the scenarios. */
  page: string;
  line: string;
  /** The timeline's own description of what it shows. */
  view: string;
  /** Those that the line uses. `null` stands for a file as it is shipped. */
  files: [string, string | null][];
}

/** A page of the docs. */
export interface Page {
  title: string;
  html: string;
  /** Where its commands run. */
  folder: string;
  /** The files that the editor offers beside it. */
  files: string[];
  /** Each command, with the files that the page has told the reader to save by then. */
  commands: { line: string; saved: Record<string, string> }[];
}

/** `lagvisor list --json`. */
export interface Catalogue {
  scenarios: { name: string; title: string; baseline: boolean; variants: string[] }[];
  suite: string[];
  policies: { name: string; summary: string }[];
  switches: { name: string; summary: string }[];
}

/** content.json, which `tools/build.js` makes of the repository. */
export interface Content {
  files: Record<string, string>;
  pages: Record<string, Page>;
  catalogue: Catalogue;
}

declare global {
  /** Only a worker has it. */
  class FileReaderSync {
    readAsArrayBuffer(blob: Blob): ArrayBuffer;
  }
}
