// Uses the dashboard as a reader would, and leaves what it saw on the body as bytes, which need no escaping.
addEventListener("load", () => {
  const shown = (selector) => [...document.querySelectorAll(selector)].filter((item) => item.checkVisibility());
  const names = () => shown("#entries .name").map((cell) => cell.textContent);
  const choose = (choices) => {
    for (const [name, value] of Object.entries(choices)) {
      const control = document.querySelector(`#filter [name=${name}]`);
      control.value = value;
      control.dispatchEvent(new Event("input", { bubbles: true }));
    }
    return names();
  };
  const cards = shown("figure[data-crate]").length;
  const findings = {
    hasErrorBars: shown("#entries .error").some((bar) => bar.getBoundingClientRect().width > 0),
    opening: names(),
    byLimit: choose({ order: "share" }),
    ofCrate: choose({ crate: "kernels" }),
    ofOperation: choose({ operation: "add" }),
    ofName: choose({ crate: "", operation: "", words: "ALONE tree" }),
    count: document.getElementById("count").value,
    cards: [cards, shown("figure[data-crate]").length],
    title: document.title,
    images: document.images.length,
    requests: performance.getEntriesByType("resource").length,
  };
  document.body.dataset.findings = new TextEncoder().encode(JSON.stringify(findings));
});
