"use strict";
const form = document.getElementById("filter");
const entries = document.getElementById("entries");
const scroller = document.getElementById("scroller");
const readout = document.getElementById("readout");
const controls = [...form.querySelectorAll("[name]")];
const usual = (control) => control.options?.[0].value ?? "";
const opening = [...entries.rows];

function show() {
  const { crate, operation, words, order } = Object.fromEntries(new FormData(form));
  const wanted = words.toLowerCase().split(" ");
  for (const item of document.querySelectorAll("[data-crate]")) {
    const tags = item.dataset;
    item.hidden =
      (crate !== "" && tags.crate !== crate) ||
      (operation !== "" && tags.operation !== operation) ||
      !wanted.every((word) => tags.name.toLowerCase().includes(word));
  }
  // Ties keep their opening order, so that a view depends on its address alone.
  const key = (row) => Number(row.dataset[order] ?? Number.MAX_VALUE);
  entries.append(...opening.toSorted((a, b) => key(a) - key(b)));
  for (const message of document.querySelectorAll(".empty")) {
    message.hidden = message.closest("section").querySelector("[data-crate]:not([hidden])") !== null;
  }
  document.getElementById("count").value = `${opening.filter((row) => !row.hidden).length} of ${opening.length} rows`;
}

// The address holds the view, so that it survives a reload, a link and the back button.
function restore() {
  const query = new URLSearchParams(location.search);
  for (const control of controls) {
    control.value = query.get(control.name) ?? usual(control);
    if (control.selectedIndex === -1) control.value = usual(control);
  }
  show();
}

function change() {
  show();
  scroller.scrollTop = 0;
  const header = Math.max(document.querySelector("header").getBoundingClientRect().bottom, 0);
  const table = scroller.getBoundingClientRect();
  if (table.top < header && table.bottom > header) scrollBy(0, table.top - header);
  const chosen = controls.filter((control) => control.value !== usual(control));
  const address = new URL(location);
  address.search = new URLSearchParams(chosen.map((control) => [control.name, control.value]));
  history.replaceState(null, "", address);
}

// A title shows only under a mouse, and late. This also serves a finger and a keyboard.
function explain({ target }) {
  const titleOf = (item) => item.closest?.(".point")?.querySelector("title").textContent ?? item.closest?.("[title]")?.title;
  const text = titleOf(target) ?? titleOf(document.activeElement);
  readout.value = text ?? "";
  readout.hidden = !text;
}

form.addEventListener("input", change);
form.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("clear").addEventListener("click", () => {
  form.reset();
  change();
});
for (const event of ["pageshow", "popstate"]) addEventListener(event, restore);
for (const event of ["pointerover", "focusin"]) addEventListener(event, explain);
restore();
