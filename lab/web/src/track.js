// Stretches of time that never overlap, indexed so that any query takes logarithmic time.

/**
 * The first index from `low` on for which `isPast` holds, or `high`.
 * @param {number} low
 * @param {number} high
 * @param {(index: number) => boolean} isPast
 */
export function bisect(low, high, isPast) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export class Track {
  /**
   * @param {(add: (from: number, to: number, mark: number) => void) => void} fill Adds stretches in the
   *   order in which they begin. Where two overlap, the earlier wins.
   */
  constructor(fill) {
    /** @type {[number[], number[], number[]]} */
    const [starts, ends, marks] = [[], [], []];
    const before = [0];
    let latest = -Infinity;
    fill((from, to, mark) => {
      from = Math.max(from, latest);
      if (to <= from) return;
      starts.push(from);
      ends.push(to);
      marks.push(mark);
      before.push(before[before.length - 1] + to - from);
      latest = to;
    });
    this.length = marks.length;
    this.from = Float64Array.from(starts);
    this.to = Float64Array.from(ends);
    /** What each stretch is part of. */
    this.mark = Uint32Array.from(marks);
    /** The time covered before each. */
    this.before = Float64Array.from(before);
  }

  /**
   * The first stretch that ends after `time`, of those from `low` on. It is quick when that is near.
   * @param {number} time
   */
  after(time, low = 0) {
    const ends = this.to;
    let high = low;
    for (let step = 1; high < this.length && ends[high] <= time; step *= 2) {
      low = high + 1;
      high += step;
    }
    high = Math.min(high, this.length);
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (ends[middle] > time) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  /**
   * The time covered before `time`.
   * @param {number} time
   * @param {number} index As `after` gives for it.
   */
  covered(time, index) {
    return this.before[index] + (index < this.length ? Math.max(0, time - this.from[index]) : 0);
  }

  /**
   * The mark at `time`, or else the nearest that is within `reach`; -1 for none.
   * @param {number} time
   * @param {number} reach
   */
  markAt(time, reach) {
    const next = this.after(time);
    const ahead = next < this.length ? this.from[next] - time : Infinity;
    const behind = next > 0 ? time - this.to[next - 1] : Infinity;
    if (Math.min(ahead, behind) > reach) return -1;
    return this.mark[ahead <= behind ? next : next - 1];
  }
}
