// Offers stored names while someone types in the search box.
"use strict";

const searchBox = document.getElementById("search");

searchBox?.addEventListener("input", async () => {
  const typed = searchBox.value;
  await new Promise((resume) => setTimeout(resume, 120));
  if (searchBox.value !== typed) return;
  // The search works without suggestions, so a failure only leaves the list empty.
  const matches = await fetch(`/suggestions?${new URLSearchParams({ q: typed })}`)
    .then((answer) => (answer.ok ? answer.json() : []))
    .catch(() => []);
  if (searchBox.value !== typed) return;
  searchBox.list.replaceChildren(...matches.map(({ kind, value }) => new Option(kind, value)));
});
