// The arms, how each is told from the others, and the legend that hides them. An arm is a run, or several seeds of one.

// The lengths have no common factor, so arms that share a colour differ in the rest.
const COLOURS = ["#2f6fed", "#e8710a", "#12a37f", "#c8459b", "#8a63d2", "#b59a00", "#19a7ce", "#d9443f"];
const DASHES = ["none", "6 3", "1.5 2.5", "8 2.5 1.5 2.5", "3 3", "12 3", "6 2 1.5 2 1.5 2"];
const MARKERS = ["m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", "m-3-3h6v6h-6z", "m0-4l4 7h-8z", "m0-4l4 4l-4 4l-4-4z", "m0 4l4-7h-8z"];

const ARMS = unique(RUNS.map((run) => run.arm)).map((name, index) => {
  const [colour, dashes, marker] = [COLOURS, DASHES, MARKERS].map((looks) => looks[index % looks.length]);
  return { name, colour, dashes, marker, runs: RUNS.filter((run) => run.arm === name) };
});

const markerOf = (arm, x, y) => make("path", { fill: arm.colour, d: `M${x} ${y}${arm.marker}` });
const strokeOf = (arm) => ({ stroke: arm.colour, "stroke-dasharray": arm.dashes });

function swatch(arm) {
  const line = make("polyline", { ...strokeOf(arm), points: "0,5 24,5" });
  return make("svg", { class: "swatch", viewBox: "0 0 28 10", "aria-hidden": true }, line, markerOf(arm, 24, 5));
}

const boxOf = (run) => byId(`show-${run.name}`);
const shownArms = () => ARMS.map((arm) => ({ ...arm, runs: arm.runs.filter((run) => boxOf(run).checked) })).filter((arm) => arm.runs.length);

function legendOf(arm) {
  const box = (run) => make("input", { type: "checkbox", id: `show-${run.name}`, class: "run", autocomplete: "off", checked: "" });
  const title = [swatch(arm), make("b", {}, arm.name), make("span", { class: "quiet" }, arm.runs[0].method)];
  if (arm.runs.length === 1) return make("div", {}, make("label", {}, box(arm.runs[0]), title));
  const showAll = ({ target }) => arm.runs.forEach((run) => (boxOf(run).checked = target.checked));
  arm.box = make("input", { type: "checkbox", autocomplete: "off", input: showAll });
  const seeds = arm.runs.map((run) => make("label", { class: "quiet", title: run.name }, box(run), `seed ${run.settings.seed}`));
  return make("div", {}, make("label", {}, arm.box, title), seeds);
}

// An arm's box follows those of its seeds.
function drawLegend() {
  for (const { box, runs } of ARMS.filter((arm) => arm.box)) {
    box.checked = runs.every((run) => boxOf(run).checked);
    box.indeterminate = !box.checked && runs.some((run) => boxOf(run).checked);
  }
}

fill(byId("legend"), ARMS.map(legendOf));
