// Keeps a page current by fetching it again. An answer that would disturb the person is held back.
import { editedFields, isBusy, patchIfUnused } from "./in_use.js";
import { patch } from "./patch.js";

const RECHECK_MS = 500;
const QUIET_MS = 2000; // for which a busy person is not told of newer data

const main = document.querySelector("main");
const live = document.getElementById("live");
const offline = document.getElementById("offline");
const notice = document.getElementById("held");

// The newest answer that is not shown yet: { since, page }. With no page, it takes a reload.
let held = null;
let recheck;

const isLive = () => live?.checked !== false;

function drop() {
  held = null;
  notice.hidden = true;
}

function showUnlessDisturbing() {
  clearTimeout(recheck);
  if (!held || !isLive()) return drop();
  const began = performance.now();
  if (isBusy()) {
    if (began - held.since > QUIET_MS) notice.hidden = false;
  } else if (!held.page && !editedFields(main).length && getSelection().isCollapsed) {
    return location.reload();
  } else if (held.page && patchIfUnused(main, held.page.querySelector("main"))) {
    return shown();
  } else {
    notice.hidden = false;
  }
  recheck = setTimeout(showUnlessDisturbing, RECHECK_MS + 10 * (performance.now() - began));
}

function showNow() {
  if (!held.page) return location.reload();
  patch(main, held.page.querySelector("main"), document.activeElement);
  shown();
}

function shown() {
  document.title = held.page.title;
  drop();
}

async function renew() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
  if (answer.status >= 500) throw new Error(answer.statusText);
  // The operator is signed out, the job is gone, or this is an error page whose cause has passed.
  const needsReload = answer.redirected || !answer.ok || !live;
  const text = await answer.text();
  const page = needsReload ? null : new DOMParser().parseFromString(text, "text/html");
  held = { since: held?.since ?? performance.now(), page };
  showUnlessDisturbing();
}

async function follow() {
  let restMs = 0;
  while (main.dataset.refresh) {
    const pauseMs = Math.max(1000 * main.dataset.refresh, restMs);
    await new Promise((resume) => setTimeout(resume, pauseMs));
    if (document.hidden || !isLive()) continue;
    const began = performance.now();
    const isCurrent = await renew().then(() => true, () => false);
    offline.hidden = isCurrent || !live;
    // A slow filter keeps the database busy for at most a tenth of the time.
    restMs = isCurrent ? 10 * (performance.now() - began) : 0;
  }
  live?.parentElement.classList.add("ended");
}

notice.querySelector("button").addEventListener("click", showNow);
// A page that "Back" restores from memory has forms whose keys are spent.
addEventListener("pageshow", (event) => event.persisted && location.reload());

if (main.dataset.refresh) follow();
if (main.dataset.refresh && live) {
  live.parentElement.hidden = false;
  live.checked = sessionStorage.getItem("live") !== "false";
  live.addEventListener("change", () => sessionStorage.setItem("live", live.checked));
}
