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
   *   order in which they begin. Where two overlap, the earlier wins; two of one mark that touch are one.
   */
  constructor(fill) {
    /** @type {[number[], number[], number[]]} */
    const [starts, ends, marks] = [[], [], []];
    let latest = -Infinity;
    fill((from, to, mark) => {
      from = Math.max(from, latest);
      if (to <= from) return;
      if (from === latest && mark === marks[marks.length - 1]) {
        latest = ends[ends.length - 1] = to;
        return;
      }
      starts.push(from);
      ends.push(to);
      marks.push(mark);
      latest = to;
    });
    this.length = marks.length;
    this.from = Float64Array.from(starts);
    this.to = Float64Array.from(ends);
    /** What each stretch is part of. */
    this.mark = Uint32Array.from(marks);
  }

  /**
   * The first stretch that ends after `time`.
   * @param {number} time
   */
  after(time) {
    return bisect(0, this.length, (index) => this.to[index] > time);
  }

  /**
   * Gives `visit` the part of each stretch that lies between two times.
   * @param {number} from
   * @param {number} to
   * @param {(from: number, to: number, mark: number) => void} visit
   */
  each(from, to, visit) {
    for (let index = this.after(from); from < to && this.from[index] < to; index++) {
      visit(Math.max(from, this.from[index]), Math.min(to, this.to[index]), this.mark[index]);
    }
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

/**
 * The stretches of `over`, and those of `under` where there is none.
 * @param {Track} over
 * @param {Track} under
 */
export function overlay(over, under) {
  if (over.length === 0) return under;
  return new Track((add) => {
    let latest = -Infinity;
    over.each(-Infinity, Infinity, (from, to, mark) => {
      under.each(latest, from, add);
      add(from, (latest = to), mark);
    });
    under.each(latest, Infinity, add);
  });
}

/**
 * For each stretch of `outer`, what lies within it of the track that `inner` gives for its mark.
 * @param {Track} outer
 * @param {(mark: number) => Track | undefined} inner
 */
export function within(outer, inner) {
  return new Track((add) =>
    outer.each(-Infinity, Infinity, (from, to, mark) => inner(mark)?.each(from, to, add)),
  );
}
