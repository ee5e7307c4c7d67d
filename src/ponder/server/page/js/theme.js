// Light or dark. The page follows the system until it is told otherwise.

const NAME = "ponder-theme";
const { style } = document.documentElement;

export function restoreTheme() {
  style.colorScheme = localStorage.getItem(NAME) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (style.colorScheme || system) === "dark" ? "light" : "dark";
  if (wanted === system) localStorage.removeItem(NAME);
  else localStorage.setItem(NAME, wanted);
  restoreTheme();
}
