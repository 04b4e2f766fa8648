// What each arm logged at one place on a chart: one line for each, whatever it says, so that nothing moves.

// With x null, it is the latest of each seed.
function reading({ arm, seeds }, x, axis) {
  const at = (points) => valueAt(points, x ?? points.at(-1)[0]);
  const found = seeds.map(({ logged }) => at(logged)).filter((point) => point && (point.exact || axis.interpolates));
  if (!found.length) return ["not logged", ""];
  const values = found.map(({ value }) => value), [{ logged, drawn }] = seeds;
  const text = (found.every(({ exact }) => exact) ? "" : "≈") + number(mean(values));
  if (found.length < arm.runs.length) return [text, `${found.length} of ${arm.runs.length} seeds`];
  if (found.length > 1) return [text, `${number(least(values))} to ${number(most(values))}`];
  return [text, drawn === logged ? "" : `smoothed ${number(at(drawn).value)}`];
}

function readout(lines, axis) {
  const rows = lines.map((line) => ({ line, value: make("span", { class: "logged" }), detail: make("span", { class: "detail" }) }));
  const row = ({ line: { arm }, value, detail }) => make("div", {}, swatch(arm), make("span", { class: "name", title: arm.name }, arm.name), detail, value);
  // Shows the values at x, and returns them in words.
  const read = (x) => {
    for (const { line, value, detail } of rows) [value.textContent, detail.textContent] = reading(line, x, axis);
    return rows.map(({ line, value, detail }) => `${line.arm.name} ${value.textContent} ${detail.textContent}`.trim()).join(", ");
  };
  return { element: make("div", { class: "quiet readout" }, rows.map(row)), read };
}
