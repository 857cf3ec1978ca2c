// The trade-off's sliders, and the buttons that copy. Every figure was worked out and formatted when the page was written.
"use strict";

const byId = (id) => document.getElementById(id);
const { steps, curve } = JSON.parse(byId("data").textContent);
const FIGURE_OF = { budgets: "referred", catches: "caught" }; // What each slider sets a limit to.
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
  byId("untouched").hidden = Boolean(step.command);
  byId("command").replaceChildren(...unbroken(step.command ?? ""));
  byId("set-aside").textContent = step.set_aside.length ? `It sets aside the sweep's own ${step.set_aside.join(" and ")}.` : "";
  byId("by-finding")?.replaceChildren(...step.findings.map(tableRow));
  for (const kind of Object.keys(FIGURE_OF)) {
    placeSlider(kind, kind === moved ? steps[kind].indexOf(step) : positionThatHolds(kind, step), kind === moved);
  }
  if (marker) marker.data = { referred: [step.referred], missed: [step.missed] };
}

// The slider that was not moved follows, to the tightest aim that this step meets.
function positionThatHolds(kind, step) {
  const shares = steps[kind].map((each) => each.share);
  const figure = step[FIGURE_OF[kind]];
  if (kind === "catches") return Math.max(0, shares.findLastIndex((share) => share <= figure));
  const position = shares.findIndex((share) => share >= figure);
  return position < 0 ? shares.length - 1 : position;
}

function placeSlider(kind, position, isMoved) {
  const slider = byId(kind);
  const percent = `${Math.round(100 * steps[kind][position].share)}%`;
  slider.value = position;
  slider.setAttribute("aria-valuetext", percent);
  slider.classList.toggle("following", !isMoved);
  document.querySelector(`output[for=${kind}]`).textContent = percent;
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
  const { selected } = chart.get_model_by_name("budgets");
  selected.properties.indices.change.connect(() => {
    if (selected.indices.length) show(steps.budgets[Math.min(...selected.indices)], "budgets");
  });
  marker = chart.get_model_by_name("current");
  marker.data = { referred: [shown.referred], missed: [shown.missed] };
}

for (const kind of Object.keys(FIGURE_OF)) {
  byId(kind).addEventListener("input", (event) => show(steps[kind][event.target.value], kind));
}
byId("back").addEventListener("click", () => show(steps.chosen));
for (const button of document.querySelectorAll("[data-copies]")) {
  button.hidden = !navigator.clipboard;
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
