// The addresses of the views.

function link(view, query) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `#/${view}?${new URLSearchParams(given)}` : `#/${view}`;
}

/** `step` is the key of the step to select. */
export const runLink = (id, step) => link("run", { id, step });

export const runsLink = (filter) => link("runs", filter);

/** A thread is known by its name and its user together. */
export const chatLink = ({ thread, user }) => link("chat", { thread, user });
