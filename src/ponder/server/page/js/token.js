// The server's token. It is kept for this tab alone, and out of the address and the history.

import { h } from "./dom.js";

const NAME = `ponder-token:${location.pathname}`; // one origin may mount several servers

export const token = () => sessionStorage.getItem(NAME) ?? "";

export function takeTokenFromAddress() {
  const address = new URL(location);
  if (!address.searchParams.has("token")) return;
  sessionStorage.setItem(NAME, address.searchParams.get("token"));
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

export function tokenView(connect) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    const given = input.value.trim();
    sessionStorage.setItem(NAME, URL.parse(given)?.searchParams.get("token") ?? given);
    connect();
  };
  return h(
    "form.card.gate",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.muted", "Paste your token, or the address that ", h("code", "ponder serve"), " printed."),
    h("p.muted", "If this site has a login of its own, sign in there and reload this page."),
    h("label.field", "Token", input),
    token() && h("p.problem", { role: "alert" }, "The server refused the last token."),
    h("button.primary", "Open"),
  );
}
