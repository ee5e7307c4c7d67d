// The store's open pauses, kept up to date for the inbox and its tally.

import { get, poll } from "../api.js";

export function watchPauses(signal) {
  const changes = new EventTarget();
  let state = {};
  let pages = 1;

  function publish(next) {
    state = next;
    changes.dispatchEvent(new Event("change"));
  }

  async function load() {
    const pauses = [];
    let offset = 0;
    for (let page = 0; page < pages && offset !== null; page++) {
      const reply = await get("pauses", { offset }, signal);
      pauses.push(...reply.pauses);
      offset = reply.next;
    }
    publish({ pauses, more: offset !== null });
  }

  const failed = (error) => publish({ ...state, error });
  poll(load, failed, signal);
  return {
    /** `listener` gets `{ pauses, more, error }`, now and after each look at the server. */
    subscribe(listener, signal) {
      changes.addEventListener("change", () => listener(state), { signal });
      listener(state);
    },
    refresh: () => load().catch(failed),
    showMore() {
      pages += 1;
      this.refresh();
    },
  };
}
