/** The breaks that an upstream has yet to deal out. */
export class Breaks {
  #due = [];
  #suffered = new Map();

  add(form, count) {
    this.#due.push(...Array(count).fill(form));
  }

  /** The form of the break that a request of this run is to get, if any. */
  take(run) {
    return this.#due.length > 0 && this.allows(run) ? this.#due.shift() : undefined;
  }

  /** Three legs in a row that finish nothing rightly end a run, so none is broken more than twice. */
  allows(run) {
    const count = this.#suffered.get(run) ?? 0;
    this.#suffered.set(run, count + 1);
    return count < 2;
  }
}
