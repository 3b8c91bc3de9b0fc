// Knows what the person is using, and whether an update of the page would disturb that.
import { patch } from "./patch.js";

const CONTROLS = "a, button, input, select, textarea, summary, label";
const ROWS = "tr, .row";
const MOVING_MS = 400; // The pointer or the focus may be on its way to a button.
const LEAVING_MS = 60000; // No event says that the person has stopped a page from loading.

let pointer = null; // the position of the mouse, while it is in the window
let usesTouch = matchMedia("(pointer: coarse)").matches;
let isPressing = false;
let busyUntil = 0;
const toggled = new WeakSet();

function listen(types, listener) {
  for (const type of types) addEventListener(type, listener, { capture: true, passive: true });
}

function busyFor(ms) {
  busyUntil = Math.max(busyUntil, performance.now() + ms);
}

listen(["pointerover", "pointermove", "pointerdown", "pointerup", "pointercancel"], (event) => {
  usesTouch = event.pointerType === "touch";
  pointer = usesTouch ? null : { x: event.clientX, y: event.clientY };
  isPressing = event.buttons > 0;
  if (event.type !== "pointerover") busyFor(MOVING_MS);
});
listen(["pointerout"], (event) => {
  if (event.relatedTarget) return;
  pointer = null;
  isPressing = false;
});
listen(["keydown", "wheel", "touchmove"], () => busyFor(MOVING_MS));
listen(["submit", "beforeunload"], () => busyFor(LEAVING_MS));
listen(["click"], (event) => {
  const summary = event.target.closest("summary");
  if (summary) toggled.add(summary.parentElement);
});

export function isBusy() {
  return isPressing || performance.now() < busyUntil;
}

function isEdited(field) {
  if (field.options) {
    const initial = [...field.options].findIndex((each) => each.defaultSelected);
    return field.selectedIndex !== Math.max(initial, 0);
  }
  return field.value !== field.defaultValue || field.checked !== field.defaultChecked;
}

export function editedFields(main) {
  return [...main.querySelectorAll("input:not([type=hidden]), textarea, select")].filter(isEdited);
}

// The elements that may move, but must remain.
function keptElements(main) {
  const opened = [...main.querySelectorAll("details[open]")].filter((each) => toggled.has(each));
  return [document.activeElement, ...editedFields(main), ...opened];
}

// The elements that must stay where they are, each with a point that it must still cover.
function targets(main) {
  if (pointer) {
    const under = document.elementFromPoint(pointer.x, pointer.y);
    const elements = [under?.closest(CONTROLS), under?.closest(ROWS)];
    return elements.filter((each) => main.contains(each ?? null)).map((each) => [each, pointer]);
  }
  // A finger gives no notice, so it may be about to press any button on the screen.
  return [...(usesTouch ? main.querySelectorAll("[method=post] button:enabled, td .button") : [])]
    .map((each) => [each, each.getBoundingClientRect()])
    .filter(([, box]) => box.bottom > 0 && box.top < innerHeight)
    .map(([each, box]) => [each, { x: box.x + box.width / 2, y: box.y + box.height / 2 }]);
}

// Each of these functions looks at the copy before the update, and returns a check for afterwards.

function staysInPlace(twin, element, point) {
  const before = twin.getBoundingClientRect();
  const x = before.left + point.x - element.getBoundingClientRect().left;
  return () => {
    const { top, bottom, left, right } = twin.getBoundingClientRect();
    const isLevel = Math.abs(top - before.top) < 1 && bottom > before.bottom - 1;
    return twin.isConnected && isLevel && left - 1 < x && x < right + 1;
  };
}

function staysScrolled(copy) {
  const below = document.documentElement.scrollHeight - innerHeight - scrollY;
  const height = copy.offsetHeight;
  return () => scrollY === 0 || height - copy.offsetHeight <= below + 1;
}

function staysSelected(main, twinOf) {
  const selection = getSelection();
  const selected = selection.isCollapsed ? null : selection.getRangeAt(0);
  if (!selected?.intersectsNode(main)) return () => true;
  const range = new Range();
  range.selectNodeContents(twinOf(main));
  const { startContainer, startOffset, endContainer, endOffset } = selected;
  if (main.contains(startContainer)) range.setStart(twinOf(startContainer), startOffset);
  if (main.contains(endContainer)) range.setEnd(twinOf(endContainer), endOffset);
  const text = range.toString();
  return () => range.toString() === text;
}

// Tries the update on an invisible copy of `main`.
function wouldDisturb(main, fresh, aimedAt) {
  const kept = keptElements(main).filter((each) => each !== main && main.contains(each));
  if (!aimedAt.length && !kept.length && getSelection().isCollapsed) return false;
  const copy = main.cloneNode(true);
  const twinOf = (node) => node === main
    ? copy
    : twinOf(node.parentNode).childNodes[[...node.parentNode.childNodes].indexOf(node)];
  copy.classList.add("trial");
  document.body.append(copy);
  const checks = [
    ...kept.map(twinOf).map((twin) => () => twin.isConnected),
    ...aimedAt.map(([element, point]) => staysInPlace(twinOf(element), element, point)),
    ...(aimedAt.length ? [staysScrolled(copy)] : []),
    staysSelected(main, twinOf),
  ];
  const focused = main.contains(document.activeElement) ? twinOf(document.activeElement) : null;
  const tried = fresh.cloneNode(true);
  tried.classList.add("trial");
  patch(copy, tried, focused);
  const disturbs = !checks.every((check) => check());
  copy.remove();
  return disturbs;
}

// Updates `main` unless that would disturb the person, and returns whether it did.
export function patchIfUnused(main, fresh) {
  const aimedAt = targets(main);
  if (wouldDisturb(main, fresh, aimedAt)) return false;
  // The browser would otherwise scroll to follow some other element that has moved.
  document.body.classList.toggle("aimed-at", aimedAt.length > 0);
  patch(main, fresh, document.activeElement);
  return true;
}
