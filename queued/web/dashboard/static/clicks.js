// The second click of a double click must not act. With a fast server it lands on the next page,
// where it may find "Resume" instead of "Pause". That is another form, with its own key.
"use strict";

document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button, .button")) event.preventDefault();
});
