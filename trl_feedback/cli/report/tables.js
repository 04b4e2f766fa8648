// The runs' settings, side by side, and their saved evaluations.

function table([header, ...rows]) {
  const line = (tag, cells) => make("tr", {}, cells.map((cell) => make(tag, {}, cell)));
  const body = make("tbody", {}, rows.map((row) => line("td", row)));
  return make("div", { class: "table", tabindex: 0 }, make("table", {}, make("thead", {}, line("th", header)), body));
}

function drawTables() {
  const names = [...new Set(RUNS.flatMap((run) => Object.keys(run.settings)))];
  const rows = names.map((name) => [name, ...RUNS.map((run) => String(run.settings[name] ?? ""))]);
  byId("settings").hidden = !rows.length;
  byId("settings").append(table([["Setting", ...RUNS.map((run) => run.name)], ...rows]));

  const card = (run, { name, cells, notes }) => {
    const title = make("h3", {}, swatch(run), `${run.name}: ${name}`);
    return make("div", { class: "card" }, title, cells.length > 0 && table(cells), notes.map((note) => make("p", { class: "quiet" }, note)));
  };
  const cards = RUNS.flatMap((run) => run.evaluations.map((evaluation) => card(run, evaluation)));
  byId("evaluations").parentElement.hidden = !cards.length;
  fill(byId("evaluations"), cards);
}
