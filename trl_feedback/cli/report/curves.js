// One small chart for each metric, with all runs overlaid.

const HEADLINES = [
  /^(eval_)?reward$/, /^solve_rate\//, /^(repair|rescue|pass)_rate$/, /^groups\/turn_1\//, /^fco\/loss$/,
  /^distillation\//, /^feedback\/(requested|leaked)$/, /^tools\//,
  /^discriminator\/(accuracy|human_score|policy_score)$/, /^countdown\//,
  /^noise\/(false_positive_rate|false_negative_rate|debiased_reward)$/, /^kl$/, /^completions\/mean_length$/,
];
const PLOT = { width: 280, height: 118, left: 42, right: 272, top: 8, bottom: 100 };

function smoothed(points, weight) {
  let total = 0, mass = 0;
  return points.map(([step, value]) => {
    total = total * weight + value;
    mass = mass * weight + 1;
    return [step, total / mass];
  });
}

// Round numbers that enclose the values.
function ticksFor(values) {
  let low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  if (high - low <= 1e-9 * Math.abs(high)) [low, high] = [Math.min(low, 0), Math.max(high, 0) || Number(low === 0)];
  const unit = 10 ** Math.floor(Math.log10((high - low) / 3));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= (high - low) / 3);
  const first = Math.floor(low / step + 1e-9), last = Math.ceil(high / step - 1e-9);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

// Shows what each run logged at one step. It moves among the logged steps, by pointer or by key.
function reader(name, lines, weight) {
  const readout = make("p", { class: "quiet readout" }), position = make("span", { class: "quiet position" });
  const describe = ({ run, logged, drawn }, step) => {
    const index = logged.findLastIndex(([own]) => own === step);
    const value = make("span", { class: "logged" }, index < 0 ? "not logged" : number(logged[index][1]));
    const smooth = index >= 0 && weight > 0 && make("span", { class: "smoothed" }, ` (smoothed ${number(drawn[index][1])})`);
    return make("span", { title: run.name }, swatch(run), value, smooth);
  };
  const read = (step) => {
    fill(readout, lines.map((line) => describe(line, step)));
    fill(position, `step ${step}`);
    return `step ${step}: ${[...readout.children].map((part) => `${part.title} ${part.textContent}`).join(", ")}`;
  };
  const heading = make("div", { class: "heading" }, make("figcaption", { title: name }, name), position);
  return { parts: [heading, readout], read };
}

function chart(name, weight) {
  const lines = RUNS.filter((run) => run.curves[name]).map((run) => ({ run, logged: run.curves[name], drawn: smoothed(run.curves[name], weight) }));
  const all = lines.flatMap(({ logged }) => logged);
  const steps = [...new Set(all.map(([step]) => step))].sort((a, b) => a - b);
  const first = steps[0], last = Math.max(steps.at(-1), first + 1);
  const ticks = ticksFor(all.map(([, value]) => value)), low = ticks[0], high = ticks.at(-1);
  const x = (step) => PLOT.left + ((PLOT.right - PLOT.left) * (step - first)) / (last - first);
  const y = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (value - low)) / (high - low);
  const path = (points) => points.map(([s, v]) => `${x(s).toFixed(1)},${y(v).toFixed(1)}`).join(" ");

  const { parts, read } = reader(name, lines, weight);
  const cursor = make("line", { class: "cursor", y1: PLOT.top, y2: PLOT.bottom });
  let current;
  const show = (index) => {
    if (index === null) return;
    current = index;
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(steps[index]));
    svg.setAttribute("aria-valuenow", steps[index]);
    svg.setAttribute("aria-valuetext", read(steps[index]));
  };
  const hover = (event) => {
    const box = svg.getBoundingClientRect(), at = ((event.clientX - box.left) / box.width) * PLOT.width;
    const distance = (index) => Math.abs(x(steps[index]) - at);
    show(steps.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0));
  };
  const slider = { role: "slider", tabindex: 0, "aria-label": name, "aria-valuemin": first, "aria-valuemax": steps.at(-1) };
  const events = { pointermove: hover, pointerleave: () => show(steps.length - 1), keydown: (event) => show(moved(event, current, steps.length)) };
  const svg = make(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, ...slider, ...events },
    ticks.map((value) => [
      make("line", { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
      make("text", { x: PLOT.left - 5, y: y(value) + 3, "text-anchor": "end" }, number(value)),
    ]),
    make("text", { x: PLOT.left, y: PLOT.height - 4 }, String(first)),
    steps.length > 1 && make("text", { x: PLOT.right, y: PLOT.height - 4, "text-anchor": "end" }, String(last)),
    cursor,
    lines.map(({ run, logged, drawn }) => [
      weight > 0 && make("polyline", { class: "raw", stroke: run.colour, points: path(logged) }),
      make("polyline", { stroke: run.colour, points: path(drawn) }),
      make("circle", { fill: run.colour, r: 2.5, cx: x(logged.at(-1)[0]), cy: y(logged.at(-1)[1]) }),
    ]),
  );
  show(steps.length - 1);
  return make("figure", { class: "card chart" }, parts, svg);
}

function drawCurves() {
  const names = [...new Set(RUNS.flatMap((run) => Object.keys(run.curves)))].sort();
  const headlines = HEADLINES.flatMap((pattern) => names.filter((name) => pattern.test(name)));
  const shown = byId("all-metrics").checked || !headlines.length ? new Set([...headlines, ...names]) : headlines;
  const weight = Number(byId("smoothing").value), charts = [...shown].map((name) => chart(name, weight));
  fill(byId("smoothing-note"), weight > 0 && "Bold lines are smoothed. Faint lines are what was logged.");
  fill(byId("curves"), charts.length ? charts : make("p", { class: "quiet" }, "No step has been logged yet."));
}

const legendOf = (run) => make("span", {}, swatch(run), make("b", {}, run.name), " ", make("span", { class: "quiet" }, run.method));
fill(byId("legend"), RUNS.map(legendOf));
if (RUNS.some((run) => (run.curves.reward || []).length > 40)) byId("smoothing").value = 0.8;
for (const id of ["smoothing", "all-metrics"]) byId(id).addEventListener("input", drawCurves);
