// The addresses of the views.

export const runLink = (id) => `#/run?${new URLSearchParams({ id })}`;

export function runsLink(filter) {
  const given = Object.entries(filter).filter(([, value]) => value);
  return given.length ? `#/runs?${new URLSearchParams(given)}` : "#/runs";
}
