// The list of trees that pass the filters. Only a page of it, and one tree, is drawn at first.

const PAGE = 50;

function drawList(run, trees, filters, current) {
  const list = byId("list"), entries = new Map();
  const entry = (tree) => {
    const open = () => {
      markCurrent([...entries.values()], entries.get(tree), list);
      drawTree(run, tree, filters, { isChosen: true });
    };
    const solved = tree.attempts.filter((attempt) => statusOf(attempt) === "solved").length;
    const place = make("span", { class: "quiet" }, `Step ${tree.step} · ${solved}/${tree.attempts.length} solved`);
    const heading = make("span", { class: "heading" }, place, filters.tagOf(tree));
    entries.set(tree, make("button", { class: "entry", tabindex: -1, click: open }, heading, make("span", {}, tree.task.slice(0, 200))));
    return entries.get(tree);
  };
  // A button that gives way to the page at `start`, and opens the nearest tree of that.
  const further = (id, text, start, direction) => {
    if (start < 0 || start >= trees.length) return null;
    const show = ({ currentTarget }) => {
      const page = trees.slice(start, start + PAGE).map(entry), next = further(id, text, start + direction * PAGE, direction);
      currentTarget.replaceWith(...(direction > 0 ? [...page, next] : [next, ...page]).filter(Boolean));
      const nearest = page.at(direction > 0 ? 0 : -1);
      nearest.focus();
      nearest.click();
    };
    return make("button", { class: "entry quiet", id, tabindex: -1, click: show }, text);
  };
  const start = PAGE * Math.floor(Math.max(trees.indexOf(current), 0) / PAGE);
  const page = trees.slice(start, start + PAGE).map(entry);
  fill(list, further("earlier", "Show earlier", start - PAGE, -1), page, further("more", "Show more", start + PAGE, 1));
  list.scrollTop = 0;
  markCurrent(page, entries.get(current), list);
}

// No filter closes a tree that the reader chose. Any other gives way only to one that passes.
function applyFilters(before, keepsAttempt = false) {
  const run = RUNS[byId("run").selectedIndex], filters = readFilters();
  const trees = run.trees.filter((tree) => filters.passing(tree).length);
  const open = before.run === run.name && run.trees.find((tree) => tree.step === before.step && tree.tree === before.tree);
  const stays = open && (before.isChosen || !trees.length || trees.includes(open)), tree = stays ? open : trees[0];
  byId("count").textContent = `${whole(trees.length)} of ${counted(run.trees.length, "tree")}`;
  byId("attempt").hidden = !tree;
  drawList(run, trees, filters, tree);
  if (!tree) return fill(byId("tree"), run.logged_trees ? "No tree passes these filters." : "This run has logged no trees.");
  const passing = filters.passing(tree), stillPasses = before.isChosen && passing.some(({ id }) => id === before.attempt);
  drawTree(run, tree, filters, !stays ? {} : keepsAttempt || stillPasses || !passing.length ? before : { isChosen: before.isChosen });
}

function chooseRun(remembered = {}) {
  const { trees, logged_trees: logged } = RUNS[byId("run").selectedIndex];
  byId("capped").hidden = trees.length >= logged;
  byId("capped").textContent = `This page holds ${whole(trees.length)} of this run's ${counted(logged, "logged tree")}, ` +
    "and the filters look only at those. For others, run trl-feedback view with --steps FIRST LAST.";
  byId("first-step").placeholder = trees[0]?.step ?? "";
  byId("last-step").placeholder = trees.at(-1)?.step ?? "";
  applyFilters(remembered, true);
}

fill(byId("run"), RUNS.map((run) => make("option", {}, run.name)));
fill(byId("outcome"), Object.keys(OUTCOMES).map((name) => make("option", {}, name)));
byId("run").addEventListener("input", () => chooseRun());
byId("list").addEventListener("keydown", moveAmong(".entry"));
for (const id of ["first-step", "last-step", "outcome", "search"]) byId(id).addEventListener("input", () => applyFilters(selection));
