"use strict";
const form = document.getElementById("filter");
const entries = document.getElementById("entries");

function update() {
  const { crate, operation, words, order } = Object.fromEntries(new FormData(form));
  const wanted = words.toLowerCase().split(" ");
  for (const item of document.querySelectorAll("[data-crate]")) {
    const tags = item.dataset;
    item.hidden =
      (crate !== "" && tags.crate !== crate) ||
      (operation !== "" && tags.operation !== operation) ||
      !wanted.every((word) => tags.name.toLowerCase().includes(word));
  }
  const rows = [...entries.rows];
  const key = (row) => Number(row.dataset[order] ?? Number.MAX_VALUE);
  entries.append(...rows.sort((a, b) => key(a) - key(b)));
  document.getElementById("count").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
update();
