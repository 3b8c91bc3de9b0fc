// Keeps a page current by fetching it again. Only what differs is changed, so focus, scrolling,
// selected text, open tracebacks and half-typed filters all survive.
"use strict";

const main = document.querySelector("main");
const live = document.getElementById("live");
const offline = document.getElementById("offline");

// Keys keep a button from turning into another row's while someone is about to press it.
const isSame = (a, b) => a.nodeName === b.nodeName && a.dataset?.key === b.dataset?.key;

function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.name === "once") return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unmatched = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const place = unmatched.findIndex((candidate) => isSame(candidate, child));
    if (place < 0) return child;
    const [kept] = unmatched.splice(place, 1);
    patch(kept, child);
    return kept;
  });
  for (const gone of unmatched) gone.remove();
  const focused = document.activeElement;
  children.forEach((child, place) => {
    if (old.childNodes[place] !== child) old.insertBefore(child, old.childNodes[place] ?? null);
  });
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
}

async function renew() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
  if (answer.status >= 500) throw new Error(answer.statusText);
  // The operator is signed out, the job is gone, or this is an error page whose cause has passed.
  if (answer.redirected || !answer.ok || !live) return location.reload();
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  patch(main, page.querySelector("main"));
  document.title = page.title;
}

async function follow() {
  if (live) live.parentElement.hidden = false;
  let restMs = 0;
  while (main.dataset.refresh) {
    const pauseMs = Math.max(1000 * main.dataset.refresh, restMs);
    await new Promise((resume) => setTimeout(resume, pauseMs));
    if (document.hidden || live?.checked === false) continue;
    const began = performance.now();
    const isCurrent = await renew().then(() => true, () => false);
    offline.hidden = isCurrent || !live;
    // A slow filter keeps the database busy for at most a tenth of the time.
    restMs = isCurrent ? 10 * (performance.now() - began) : 0;
  }
  if (live) live.parentElement.hidden = true;
}

if (main.dataset.refresh) follow();
