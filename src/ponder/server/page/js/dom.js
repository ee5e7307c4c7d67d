// Building elements. A string is always added as text, so no data can become markup.

/** An element, as in h("a.button.primary", { href, onclick }, "Open"). */
export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, contents);
}

export function svg(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, contents);
}

/** Replace an element's children. Null, false and empty text are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/**
 * A function `show(key, render)` that fills an element only when the key, a value or a list of
 * them, has changed. So focus, selection and typing survive the updates that don't concern them.
 */
export function slot(element) {
  let shown;
  return (key, render) => {
    const parts = [key].flat();
    const same = shown?.length === parts.length && parts.every((part, at) => part === shown[at]);
    shown = parts;
    if (!same) fill(element, render());
  };
}

/** Put these children in this order. One that is in its place is not touched, and keeps focus. */
export function arrange(element, children) {
  const wanted = new Set(children);
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  let next = element.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else element.insertBefore(child, next);
  }
}

/** A function that calls `draw` before the next paint, once however often it is called. */
export function everyFrame(draw) {
  let due = false;
  return () => {
    if (due) return;
    due = true;
    requestAnimationFrame(() => {
      due = false;
      draw();
    });
  };
}

function build(element, classes, contents) {
  element.classList.add(...classes);
  const attributes = contents[0]?.constructor === Object ? contents.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value); // the CSP bars the attribute
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, contents);
}
