// The sliders, the links and the buttons. Every figure was worked out and formatted when the page was written.
"use strict";

const byId = (id) => document.getElementById(id);
const { steps, curve } = JSON.parse(byId("data").textContent);
const kinds = Object.keys(steps.sliders); // The curve follows the first.
let marker = null; // The chart's source for the ring, once it is drawn.
let shown = steps.chosen;

function show(step, moved) {
  shown = step;
  byId("aim").textContent = step.aim;
  for (const element of document.querySelectorAll("[data-text]")) {
    element.textContent = step.texts[element.dataset.text];
  }
  byId("unmet").hidden = !step.unmet;
  byId("unmet").textContent = `No model meets the rules here. This is the nearest, and it falls short of ${step.unmet}.`;
  byId("saving").hidden = byId("back").hidden = !step.command;
  byId("command").replaceChildren(...unbroken(step.command ?? ""));
  byId("set-aside").textContent = step.set_aside.length ? `It sets aside the sweep's own ${step.set_aside.join(" and ")}.` : "";
  byId("by-finding")?.replaceChildren(...step.findings.map(tableRow));
  for (const kind of kinds) placeSlider(kind, step.positions[kind], kind === moved);
  if (marker) marker.data = { x: [step.x], y: [step.y] };
}

function placeSlider(kind, position, isMoved) {
  const slider = byId(kind);
  const { aim } = steps.sliders[kind][position];
  slider.value = position;
  slider.setAttribute("aria-valuetext", aim);
  slider.classList.toggle("following", !isMoved);
  document.querySelector(`output[for=${kind}]`).textContent = aim;
}

// A line may break between a command's options, and not at their hyphens.
function unbroken(command) {
  const parts = command.split(/ (?=--)/).map((textContent) => Object.assign(document.createElement("span"), { textContent }));
  return parts.flatMap((part) => [" ", part]).slice(1);
}

function tableRow(texts) {
  const row = document.createElement("tr");
  for (const text of texts) row.insertCell().textContent = text;
  return row;
}

async function drawCurve() {
  await Bokeh.embed.embed_item(curve, "curve");
  const [chart] = Bokeh.documents;
  const { selected } = chart.get_model_by_name("steps");
  selected.properties.indices.change.connect(() => {
    if (selected.indices.length) show(steps.sliders[kinds[0]][Math.min(...selected.indices)], kinds[0]);
  });
  marker = chart.get_model_by_name("current");
  marker.data = { x: [shown.x], y: [shown.y] };
}

// In MLflow's frame the browser refuses to follow a link, even to a part of the same page.
function follow(event) {
  const target = byId(event.currentTarget.hash.slice(1));
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  if (window.top === window) return;
  event.preventDefault();
  target.scrollIntoView();
}

for (const link of document.links) link.addEventListener("click", follow);
for (const kind of kinds) {
  byId(kind).addEventListener("input", (event) => show(steps.sliders[kind][event.target.value], kind));
}
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".zoom :checked")?.click();
});
byId("unfold").hidden = false;
byId("unfold").addEventListener("click", () => {
  for (const fold of document.querySelectorAll("details")) fold.open = true;
});
byId("back").addEventListener("click", () => show(steps.chosen));
for (const button of document.querySelectorAll("[data-copies]")) {
  button.hidden = !navigator.clipboard || window.top !== window; // A frame may not use it.
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(byId(button.dataset.copies).innerText);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
show(steps.chosen);
byId("explorer").hidden = false;
byId("steps").open = false;
drawCurve();
