// A run's own time, which stands still between attempts. Without it, an approval that took an
// hour would squeeze every bar of the waterfall into a line.

export class Clock {
  #attempts = [];
  #going = null;

  start(time) {
    this.#going = { start: +time, end: +time, before: this.at(Infinity) };
    this.#attempts.push(this.#going);
  }

  /** The attempt under way has lasted at least until `time`. */
  reach(time) {
    if (this.#going) this.#going.end = Math.max(this.#going.end, time);
  }

  stop(began, seconds) {
    // A crashed run may be cancelled days later, which is no part of its attempt.
    if (began <= this.#going?.end) this.reach(began + seconds);
    this.#going = null;
  }

  /** How long the run had been at work by `time`. */
  at(time) {
    const attempt = this.#attempts.findLast(({ start }) => start <= time);
    return attempt ? attempt.before + Math.min(time, attempt.end) - attempt.start : 0;
  }

  /** All its time so far. */
  total(running) {
    const since = running && this.#going ? Date.now() / 1000 - this.#going.end : 0;
    return this.at(Infinity) + Math.max(0, since);
  }
}
