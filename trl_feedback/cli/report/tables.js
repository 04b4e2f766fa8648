// The arms' settings, side by side, and the runs' saved evaluations.

const LEADING = ["method", "model", "dataset"];

const tableRow = (tag, cells, attributes = {}) => make("tr", attributes, cells.map((cell) => make(tag, {}, cell)));

function table(header, rows) {
  return make("div", { class: "table", tabindex: 0 }, make("table", {}, make("thead", {}, tableRow("th", header)), make("tbody", {}, rows)));
}

function drawSettings(arms) {
  const valueOf = (arm, name) => unique(arm.runs.map((run) => (name === "method" ? run.method : run.settings[name]))).sort((a, b) => a - b).join(", ");
  const rows = unique([...LEADING, ...arms.flatMap((arm) => Object.keys(arm.runs[0].settings))]).map((name) => {
    const values = arms.map((arm) => valueOf(arm, name));
    // What a run did not record, or its method does not have, is no difference.
    const differs = unique(values.filter(Boolean)).length > 1, isLeading = LEADING.includes(name);
    const cells = [[name, differs && [" ", tag("partial", "differs")]], ...values.map((value) => value || (isLeading ? "not recorded" : "–"))];
    return { name, differs, rank: isLeading ? 0 : differs ? 1 : 2, element: tableRow("td", cells, differs ? { class: "differs" } : {}) };
  }).sort((a, b) => a.rank - b.rank);
  const different = rows.filter((row) => row.differs).map((row) => row.name);
  byId("settings").hidden = !arms.length;
  fill(byId("differences"), different.length > 0 && ` differ in ${different.join(", ")}`);
  fill(byId("options"), table(["Setting", ...arms.map((arm) => [swatch(arm), arm.name])], rows.map((row) => row.element)));
}

function drawEvaluations(arms) {
  const card = (arm, run, { name, cells: [header, ...rows], notes }) => {
    const scores = header && table(header, rows.map((row) => tableRow("td", row)));
    return make("div", { class: "card" }, make("h3", {}, swatch(arm), `${run.name}: ${name}`), scores, notes.map((note) => make("p", { class: "quiet" }, note)));
  };
  const cards = arms.flatMap((arm) => arm.runs.flatMap((run) => run.evaluations.map((evaluation) => card(arm, run, evaluation))));
  byId("evaluations").parentElement.hidden = !cards.length;
  fill(byId("evaluations"), cards);
}
