// Makes an element equal to a newer version of it, and changes only what differs.

// What a node stands for. A node is never turned into one that stands for something else, so a
// button that remains in the page still does the same thing to the same row.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const names = ["id", "data-key", "href", "action", "name"];
  if (node.matches("button")) names.push("value");
  const fields = node.matches("form")
    ? node.querySelectorAll("[type=hidden]:not([name=once], [name=form_key])")
    : [];
  return JSON.stringify([
    node.nodeName,
    names.map((name) => node.getAttribute(name)),
    [...fields].map((field) => [field.name, field.value]),
  ]);
}

// `fresh` is used up. Moving a node takes the focus from it, so others move around `focused`.
export function patch(old, fresh, focused) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
  } else if (!old.matches("input[name=once]")) { // With a new key, a second press would act again.
    patchAttributes(old, fresh);
    patchChildren(old, fresh, focused);
  }
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function patchChildren(old, fresh, focused) {
  const unmatched = new Map(); // for each identity, its nodes from last to first
  for (const child of [...old.childNodes].reverse()) {
    const key = identity(child);
    if (!unmatched.has(key)) unmatched.set(key, []);
    unmatched.get(key).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const kept = unmatched.get(identity(child))?.pop();
    if (kept) patch(kept, child, focused);
    return kept ?? child;
  });
  for (const gone of [...unmatched.values()].flat()) gone.remove();
  let next = old.firstChild;
  for (const child of children) {
    if (child === next || child.contains(focused)) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}
