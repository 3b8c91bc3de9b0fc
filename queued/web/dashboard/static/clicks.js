// The second click of a double click must not act. By then the page may have changed, and the
// pointer may be over "Resume" instead of "Pause", or over the button of the next row.
"use strict";

document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button, .button")) event.preventDefault();
});
