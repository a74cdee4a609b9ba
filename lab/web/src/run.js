// One run's marks: its turns, waits, migrations and stolen time. They are kept in columns, in the order in which they began.

import { NumberReader } from "./numbers.js";
import { Track, bisect, overlay, within } from "./track.js";

/** The kinds of mark, as lab/views/src/timeline numbers them. */
export const [MOVE, WAKEUP, WAIT, TURN, STOLEN] = [0, 1, 2, 3, 4];
const [HAS_OTHER, HAS_OTHER_LANE, HAS_LAG, ENDS_WITH_LAG, HAS_DECISION] = [8, 16, 32, 64, 256];
export const WAKER_UNSURE = 128;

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
    this.flags = new Uint16Array(count);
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
    this.hasLag = data.tasks.some((task) => task.lag);
    /** Where each one's decision stands in `bytes`, after its size; 0 for none. */
    this.decision = new Uint32Array(count);
    this.bytes = atob(data.marks.packed);
    data.marks.packed = "";
    this.#unpack();
    /** The time from which the report counts. */
    this.counted = data.start + data.warmup;

    this.byLane = indexBy(this.lane, data.lanes.length);
    this.byTask = indexBy(this.task, data.tasks.length);
    const all = new Uint32Array(count).map((_, mark) => mark);
    this.moves = all.filter((mark) => this.kind(mark) === MOVE);
    this.wakeups = all.filter((mark) => this.kind(mark) === WAKEUP);
    /** For each task that is a vCPU, its guest's lane. */
    this.guestLanes = new Map(data.lanes.flatMap(({ vcpu }, lane) => (vcpu === null ? [] : [[vcpu, lane]])));
  }

  /** Reads what lab/views/src/page/marks.rs wrote. */
  #unpack() {
    let [began, lower, upper] = [0, 0, 0];
    const reader = new NumberReader(this.bytes, 0);
    const [next, nextLag] = [() => reader.next(), () => reader.nextSigned()];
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
      }
      if (flags & HAS_DECISION) {
        this.decision[mark] = reader.position;
        const size = next();
        reader.position += size;
      }
    }
  }

  /** @param {number} mark */
  kind(mark) {
    return this.flags[mark] & 7;
  }

  /** @param {number} mark */
  isWait(mark) {
    return this.kind(mark) === WAKEUP || this.kind(mark) === WAIT;
  }

  /**
   * The same task's turn or wait just before or after this one; -1 for none.
   * @param {number} mark
   * @param {-1 | 1} direction
   */
  neighbour(mark, direction) {
    const marks = this.byTask[this.task[mark]];
    let index = bisect(0, marks.length, (index) => marks[index] >= mark) + direction;
    while ([MOVE, STOLEN].includes(this.kind(marks[index])) && index in marks) index += direction;
    return marks[index] ?? -1;
  }

  /**
   * Whether `mark` goes on with the wait that `earlier` is a part of, after a move or a throttle.
   * @param {number} earlier
   * @param {number} mark
   */
  continues(earlier, mark) {
    return this.kind(mark) === WAIT && this.isWait(earlier) && this.to[earlier] === this.from[mark];
  }

  /**
   * The turn or the whole wait that `mark` is a part of, with all its parts.
   * @param {number} mark
   */
  whole(mark) {
    const parts = [mark];
    for (let it; this.continues((it = this.neighbour(mark, -1)), mark); mark = it) parts.push(it);
    [mark] = parts.reverse().slice(-1);
    for (let it; this.continues(mark, (it = this.neighbour(mark, 1))); mark = it) parts.push(it);
    return { parts, from: this.from[parts[0]], to: this.to[mark] };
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
   * The turns of a lane or a task, its waits, or what Linux stole from it. Of a lane's waits, the oldest shows
   * at each instant. A task's wait is one stretch, however often it moved.
   * @param {"byLane" | "byTask"} index
   * @param {number} key
   * @param {"turns" | "waits" | "stolen"} what
   */
  track(index, key, what) {
    const fill = (/** @type {(from: number, to: number, mark: number) => void} */ add) => {
      let [first, last] = [-1, -1];
      for (const mark of this[index][key]) {
        if (what === "waits" ? this.isWait(mark) : this.kind(mark) === (what === "turns" ? TURN : STOLEN)) {
          const goesOn = index === "byTask" && this.continues(last, mark);
          add(this.from[mark], this.to[mark], goesOn ? first : (first = mark));
        }
        if (this.kind(mark) !== MOVE) last = mark;
      }
    };
    return this.#cached(`${index} ${key} ${what}`, () => new Track(fill));
  }

  /**
   * What really ran on a lane. A stretch that is not of a turn was stolen: by Linux, or from a guest while its
   * vCPU waited. A guest's turn goes on only during its vCPU's.
   * @param {number} lane
   * @returns {Track}
   */
  onLane(lane) {
    return this.#cached(`on lane ${lane}`, () => {
      const [turns, vcpu] = [this.track("byLane", lane, "turns"), this.data.lanes[lane].vcpu];
      if (vcpu === null) return overlay(this.track("byLane", lane, "stolen"), turns);
      const stolen = overlay(this.track("byTask", vcpu, "stolen"), this.track("byTask", vcpu, "waits"));
      return overlay(
        stolen,
        within(this.track("byTask", vcpu, "turns"), () => turns),
      );
    });
  }

  /**
   * The same during the turns of a task, and its own waits between those.
   * @param {number} task
   */
  ofTask(task) {
    return this.#cached(`of task ${task}`, () => {
      const turns = within(this.track("byTask", task, "turns"), (turn) => this.onLane(this.lane[turn]));
      return overlay(this.track("byTask", task, "waits"), turns);
    });
  }

  /**
   * How a task spent the time between two instants, but for sleeping.
   * @param {number} task
   * @param {number} from
   * @param {number} to
   */
  spent(task, from, to) {
    const times = { running: 0, waiting: 0, stolen: 0 };
    this.ofTask(task).each(from, to, (from, to, mark) => {
      const isOwnWait = this.isWait(mark) && this.task[mark] === task;
      times[this.kind(mark) === TURN ? "running" : isOwnWait ? "waiting" : "stolen"] += to - from;
    });
    return times;
  }

  /**
   * As `onLane` for a lane of the host, but with a guest's threads in place of their vCPU.
   * @param {number} lane
   */
  inside(lane) {
    return this.#cached(`inside ${lane}`, () => {
      const guest = (/** @type {number} */ mark) => {
        const guestLane = this.kind(mark) === TURN ? this.guestLanes.get(this.task[mark]) : undefined;
        return guestLane === undefined ? undefined : this.track("byLane", guestLane, "turns");
      };
      return overlay(within(this.onLane(lane), guest), this.onLane(lane));
    });
  }

  /**
   * Gives `visit` the straight pieces of a task's lag that lie between two times, or cross either.
   * @param {number} task
   * @param {number} from
   * @param {number} to
   * @param {(mark: number, from: number, to: number, begins: number, ends: number) => void} visit
   */
  eachLag(task, from, to, visit) {
    const marks = this.byTask[task] ?? [];
    const extremes = [...(this.data.tasks[task]?.lag ?? [])].sort(([a], [b]) => a - b);
    if (!(from <= to) || this.data.tasks[task]?.pick) return;
    // A task in debt may reach one of them in its sleep, where it has no mark.
    for (const [at, lag] of extremes) if (from <= at && at <= to) visit(-1, at, at, lag, lag);
    let index = Math.max(0, bisect(0, marks.length, (index) => this.from[marks[index]] >= from) - 1);
    while (index > 0 && [MOVE, STOLEN].includes(this.kind(marks[index]))) index--;
    for (; index < marks.length && this.from[marks[index]] <= to; index++) {
      const mark = marks[index];
      let [at, lag] = [this.from[mark], this.lags[4 * mark]];
      if (Number.isNaN(lag)) continue;
      for (const [time, extreme] of extremes) {
        if (time >= at && time <= this.to[mark]) visit(mark, at, (at = time), lag, (lag = extreme));
      }
      if (!Number.isNaN(this.lags[4 * mark + 1]))
        visit(mark, at, this.to[mark], lag, this.lags[4 * mark + 1]);
    }
  }

  /**
   * @param {string} key
   * @param {() => Track} build
   */
  #cached(key, build) {
    const track = this.#tracks.get(key) ?? build();
    this.#tracks.set(key, track);
    return track;
  }
}
