// One metric's chart. Its cursor moves among the logged points, by pointer, finger or key.

const PLOT = { width: 280, height: 122, right: 272, top: 8, bottom: 102 };

function strokes({ arm, seeds }, x, y) {
  const path = (points) => points.map(([at, value]) => `${x(at).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
  const joint = seeds.length > 1 ? together(seeds.map(({ drawn }) => drawn)) : seeds[0].drawn;
  const band = () => [...joint.map(([at, , low]) => [at, low]), ...joint.map(([at, , , high]) => [at, high]).reverse()];
  const faint = seeds.filter(({ logged }) => logged !== joint);
  const ends = [joint.at(-1), ...faint.filter(({ logged }) => logged.length === 1).map(({ logged }) => logged[0])];
  return make(
    "g",
    {},
    seeds.length > 1 && make("polygon", { class: "band", fill: arm.colour, points: path(band()) }),
    faint.map(({ logged }) => make("polyline", { class: "raw", ...strokeOf(arm), points: path(logged) })),
    make("polyline", { class: "bold", ...strokeOf(arm), points: path(joint) }),
    ends.map((end) => end && markerOf(arm, x(end[0]), y(end[1]))),
  );
}

// `lines` has an { arm, seeds } for each arm, and a seed has its curve as `logged` and as `drawn`.
function chart(name, gloss, lines, axis) {
  const curves = lines.flatMap(({ seeds }) => seeds.map(({ logged }) => logged));
  const places = ascending(curves.flat().map(([at]) => at)), first = places[0], last = Math.max(places.at(-1), first + 1);
  const ticks = ticksFor(curves.flat().map(([, value]) => value)), low = ticks[0], high = ticks.at(-1);
  const left = Math.max(36, 8 + 6.5 * most(ticks.map((tick) => tickLabel(tick).length)));
  const x = (at) => left + ((PLOT.right - left) * (at - first)) / (last - first);
  const y = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (value - low)) / (high - low);
  const label = (at, anchor, text) => make("text", { x: at, y: PLOT.height - 5, "text-anchor": anchor }, text);

  const { element, read } = readout(lines, axis), position = label((left + PLOT.right) / 2, "middle");
  const cursor = make("line", { class: "cursor", y1: PLOT.top, y2: PLOT.bottom });
  position.classList.add("position");
  let current;
  const show = (index, isLatest = false) => {
    if (index === null) return;
    current = index;
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(places[index]));
    cursor.setAttribute("visibility", isLatest ? "hidden" : "visible");
    position.textContent = isLatest ? "latest values" : axis.describe(places[index]);
    svg.setAttribute("aria-valuenow", places[index]);
    svg.setAttribute("aria-valuetext", `${position.textContent}: ${read(isLatest ? null : places[index])}`);
  };
  const rest = () => show(places.length - 1, curves.some((points) => points.at(-1)[0] !== places.at(-1)));
  const point = (event) => {
    const box = svg.getBoundingClientRect(), at = ((event.clientX - box.left) / box.width) * PLOT.width;
    const distance = (index) => Math.abs(x(places[index]) - at);
    show(places.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0));
  };
  const slider = { role: "slider", tabindex: 0, "aria-label": name, "aria-valuemin": first, "aria-valuemax": places.at(-1) };
  const events = {
    pointerdown: point,
    pointermove: point,
    pointerleave: (event) => event.pointerType === "mouse" && rest(), // a finger leaves as soon as it lifts
    keydown: (event) => show(moved(event, current, places.length)),
  };
  const svg = make(
    "svg",
    { class: "plot", viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, ...slider, ...events },
    ticks.map((tick) => [
      make("line", { x1: left, x2: PLOT.right, y1: y(tick), y2: y(tick) }),
      make("text", { class: "tick", x: left - 5, y: y(tick) + 3, "text-anchor": "end" }, tickLabel(tick)),
    ]),
    label(left, "start", number(first)),
    position,
    places.length > 1 && label(PLOT.right, "end", number(last)),
    cursor,
    lines.map((line) => strokes(line, x, y)),
  );
  rest();
  return make("figure", { class: "card chart" }, make("figcaption", {}, name, gloss && make("span", { class: "quiet" }, ` ${gloss}`)), svg, element);
}
