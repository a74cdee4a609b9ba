// One run's marks: its turns, waits and migrations. They are kept in columns, in the order in which they began.

import { Track, bisect } from "./track.js";

/** The kinds of mark, as lab/views/src/timeline numbers them. */
export const [MOVE, WAKEUP, WAIT, TURN] = [0, 1, 2, 3];
const [CONTESTED, HAS_OTHER, HAS_OTHER_LANE, HAS_LAG, ENDS_WITH_LAG] = [4, 8, 16, 32, 64];
export const WAKER_UNSURE = 128;
const LAG_UNIT = 10;

/**
 * For each value below `size`, the indices at which `keys` has it.
 * @param {Uint32Array} keys
 * @param {number} size
 */
function indexBy(keys, size) {
  const next = new Uint32Array(size + 1);
  for (let index = 0; index < keys.length; index++) next[keys[index] + 1]++;
  for (let key = 0; key < size; key++) next[key + 1] += next[key];
  const all = new Uint32Array(keys.length);
  const lists = Array.from({ length: size }, (_, key) => all.subarray(next[key], next[key + 1]));
  for (let index = 0; index < keys.length; index++) all[next[keys[index]]++] = index;
  return lists;
}

export class Run {
  /** @type {Map<string, Track>} */
  #tracks = new Map();

  /** @param {import("./data.js").RunData} data */
  constructor(data) {
    const count = data.marks.count;
    this.data = data;
    this.flags = new Uint8Array(count);
    this.from = new Float64Array(count);
    this.to = new Float64Array(count);
    this.lane = new Uint32Array(count);
    this.task = new Uint32Array(count);
    /** Why each began and ended, as indices of phrases. */
    this.why = new Uint8Array(count);
    this.end = new Uint8Array(count);
    /** The waker or the donor, and the waker's lane or the one that was left; -1 for none. */
    this.other = new Int32Array(count).fill(-1);
    this.otherLane = new Int32Array(count).fill(-1);
    /** Four for each: the lag at either end, then its lower and upper bound. */
    this.lags = new Float32Array(4 * count).fill(NaN);
    this.hasLag = false;
    this.#unpack(atob(data.marks.packed));
    data.marks.packed = "";

    this.byLane = indexBy(this.lane, data.lanes.length);
    this.byTask = indexBy(this.task, data.tasks.length);
    const all = new Uint32Array(count).map((_, mark) => mark);
    this.moves = all.filter((mark) => this.kind(mark) === MOVE);
    this.wakeups = all.filter((mark) => this.kind(mark) === WAKEUP);
    /** For each task that is a vCPU, its guest's lane. */
    this.guestLanes = new Map(data.lanes.flatMap(({ vcpu }, lane) => (vcpu === null ? [] : [[vcpu, lane]])));
  }

  /**
   * Reads what lab/views/src/page/marks.rs wrote.
   * @param {string} bytes
   */
  #unpack(bytes) {
    let [position, began, lower, upper] = [0, 0, 0, 0];
    const next = () => {
      for (let number = 0, scale = 1; ; scale *= 128) {
        const byte = bytes.charCodeAt(position++);
        number += (byte & 127) * scale;
        if (!(byte >= 128)) return number;
      }
    };
    const nextLag = () => {
      const folded = next();
      return (folded % 2 ? -(folded + 1) / 2 : folded / 2) * LAG_UNIT;
    };
    for (let mark = 0; mark < this.flags.length; mark++) {
      const flags = (this.flags[mark] = next());
      this.from[mark] = began += next();
      this.to[mark] = began + next();
      this.lane[mark] = next();
      this.task[mark] = next();
      this.why[mark] = next();
      this.end[mark] = next();
      if (flags & HAS_OTHER) this.other[mark] = next();
      if (flags & HAS_OTHER_LANE) this.otherLane[mark] = next();
      if (flags & HAS_LAG) {
        const first = nextLag();
        const last = first + nextLag();
        this.lags[4 * mark] = first;
        this.lags[4 * mark + 1] = flags & ENDS_WITH_LAG ? last : NaN;
        this.lags[4 * mark + 2] = lower += nextLag();
        this.lags[4 * mark + 3] = upper += nextLag();
        this.hasLag = true;
      }
    }
  }

  /** @param {number} mark */
  kind(mark) {
    return this.flags[mark] & 3;
  }

  /** @param {number} mark */
  isWait(mark) {
    return this.kind(mark) === WAKEUP || this.kind(mark) === WAIT;
  }

  /**
   * Whether another task was runnable when this turn began.
   * @param {number} mark
   */
  wasContested(mark) {
    return (this.flags[mark] & CONTESTED) !== 0;
  }

  /** @param {number} task */
  name(task) {
    return this.data.tasks[task].name;
  }

  /**
   * The part of `marks` that begins between two times.
   * @param {Uint32Array} marks
   * @param {number} from
   * @param {number} to
   */
  between(marks, from, to) {
    const first = bisect(0, marks.length, (index) => this.from[marks[index]] >= from);
    const last = bisect(first, marks.length, (index) => this.from[marks[index]] > to);
    return marks.subarray(first, last);
  }

  /**
   * The turns of a lane or a task, or its waits. Of a lane's waits, the oldest shows at each instant.
   * @param {"byLane" | "byTask"} index
   * @param {number} key
   * @param {"turns" | "waits"} what
   */
  track(index, key, what) {
    return this.#cached(`${index} ${key} ${what}`, (add) => {
      for (const mark of this[index][key]) {
        if (what === "turns" ? this.kind(mark) === TURN : this.isWait(mark)) {
          add(this.from[mark], this.to[mark], mark);
        }
      }
    });
  }

  /**
   * What guests ran during their vCPUs' turns on a lane of the host.
   * @param {number} lane
   */
  inside(lane) {
    return this.#cached(`inside ${lane}`, (add) => {
      const turns = this.track("byLane", lane, "turns");
      const guests = new Map();
      for (let turn = 0; turn < turns.length; turn++) {
        const guestLane = this.guestLanes.get(this.task[turns.mark[turn]]);
        if (guestLane === undefined) continue;
        if (!guests.has(guestLane)) guests.set(guestLane, this.track("byLane", guestLane, "turns"));
        const [guest, from, to] = [guests.get(guestLane), turns.from[turn], turns.to[turn]];
        for (let inner = guest.after(from); inner < guest.length && guest.from[inner] < to; inner++) {
          add(Math.max(from, guest.from[inner]), Math.min(to, guest.to[inner]), guest.mark[inner]);
        }
      }
    });
  }

  /**
   * @param {string} key
   * @param {ConstructorParameters<typeof Track>[0]} fill
   */
  #cached(key, fill) {
    const track = this.#tracks.get(key) ?? new Track(fill);
    this.#tracks.set(key, track);
    return track;
  }
}
