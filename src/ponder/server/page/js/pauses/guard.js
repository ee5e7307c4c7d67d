// Keeps a second click from answering something else that has moved under the pointer.
//
// After a click on a pause's button, its place is guarded: no other button takes a click there
// until the person has moved away, scrolled or typed, or enough time has passed to read it.

const GUARD_MILLISECONDS = 5000;

let last = null;

const isAt = ({ clientX: x, clientY: y }, { left, right, top, bottom }) =>
  x >= left && x <= right && y >= top && y <= bottom;

/** Whether a click on a button may count. */
export function isMeant(click, button) {
  if (click.detail === 0) return true; // it came from the keyboard
  const recent = last && performance.now() - last.time < GUARD_MILLISECONDS;
  if (recent && last.button !== button && isAt(click, last.place)) return false;
  last = { button, place: button.getBoundingClientRect(), time: performance.now() };
  return true;
}

addEventListener("pointermove", (event) => last && !isAt(event, last.place) && (last = null));
// Enter that is held down would open a form, and then send it.
addEventListener("keydown", (event) => {
  const sends = event.key === "Enter" && event.target.matches(".pause :is(button, input)");
  if (sends && event.repeat) event.preventDefault();
});
for (const name of ["wheel", "pointercancel", "keydown", "hashchange"]) {
  addEventListener(name, () => (last = null), { passive: true });
}
