// The filters, and the list of trees that pass them. Only a page of the list, and one tree, is ever drawn.

const PAGE = 50;
const REPAIRED = "solved after feedback";
const OUTCOMES = {
  "any": () => true,
  "solved at once": (tree, a) => a.solved && a.turn === 1,
  [REPAIRED]: (tree, a) => a.solved && a.turn > 1,
  "failed": (tree, a) => statusOf(a) === "failed",
  "never solved": (tree) => outcomeOf(tree) === "failed",
  "pruned or not trained": (tree, a) => a.objective === null,
  "cut short": (tree, a) => a.truncated,
  "unscorable": (tree, a) => a.reward === null,
};

function outcomeOf(tree) {
  const turns = () => tree.attempts.filter((attempt) => attempt.solved).map((attempt) => attempt.turn);
  return (tree.outcome ??= turns().includes(1) ? "solved" : turns().length ? "repaired" : "failed");
}

function drawList(wanted = {}) {
  const run = RUNS[byId("run").selectedIndex];
  const first = Number(byId("first-step").value || 0), last = Number(byId("last-step").value || Infinity);
  const query = byId("search").value.trim().toLowerCase(), outcome = OUTCOMES[byId("outcome").value];
  const has = (text) => !query || (text ?? "").toLowerCase().includes(query);
  const matcher = (tree) => {
    const inTask = has(tree.task);
    return (attempt) => outcome(tree, attempt) && (inTask || has(attempt.completion) || has(attempt.feedback));
  };
  const trees = run.trees.filter((tree) => tree.step >= first && tree.step <= last && tree.attempts.some(matcher(tree)));
  byId("count").textContent = `${trees.length.toLocaleString("en")} of ${counted(run.trees.length, "tree")}`;

  const list = byId("list");
  const entry = (tree) => {
    const open = ({ currentTarget }) => {
      markCurrent(list.querySelectorAll(".entry:not(#more)"), currentTarget, list);
      drawTree(run, tree, matcher(tree), wanted.attempt);
    };
    const solved = tree.attempts.filter((attempt) => attempt.solved).length;
    const place = make("span", { class: "quiet" }, `Step ${tree.step} · ${solved}/${tree.attempts.length} solved`);
    const heading = make("span", { class: "heading" }, place, tag(outcomeOf(tree), outcomeOf(tree) === "repaired" ? REPAIRED : undefined));
    return make("button", { class: "entry", tabindex: -1, click: open }, heading, make("span", {}, tree.task.slice(0, 200)));
  };
  const extend = (start) => {
    list.append(...trees.slice(start, start + PAGE).map(entry));
    if (start + PAGE >= trees.length) return;
    const showMore = () => {
      more.remove();
      extend(start + PAGE);
      list.children[start + PAGE].focus();
      list.children[start + PAGE].click();
    };
    const more = make("button", { class: "entry quiet", id: "more", tabindex: -1, click: showMore }, "Show more");
    list.append(more);
  };
  const place = Math.max(trees.findIndex((tree) => tree.step === wanted.step && tree.tree === wanted.tree), 0);
  fill(list);
  for (let start = 0; start <= place; start += PAGE) {
    byId("more")?.remove();
    extend(start);
  }
  byId("attempt").hidden = !trees.length;
  if (trees.length) list.children[place].click();
  else fill(byId("tree"), run.trees.length ? "No tree passes these filters." : "This run has logged no trees.");
  wanted = {};
}

function chooseRun(wanted) {
  const { trees, logged_trees: logged } = RUNS[byId("run").selectedIndex];
  byId("capped").hidden = trees.length >= logged;
  byId("capped").textContent = `This page holds ${trees.length.toLocaleString("en")} of this run's ${counted(logged, "logged tree")}, ` +
    "and the filters look only at those. For others, run trl-feedback view with --steps FIRST LAST.";
  byId("first-step").placeholder = trees[0]?.step ?? "";
  byId("last-step").placeholder = trees.at(-1)?.step ?? "";
  drawList(wanted);
}

fill(byId("run"), RUNS.map((run) => make("option", {}, run.name)));
fill(byId("outcome"), Object.keys(OUTCOMES).map((name) => make("option", {}, name)));
byId("run").addEventListener("input", () => chooseRun());
byId("list").addEventListener("keydown", moveAmong(".entry"));
for (const id of ["first-step", "last-step", "outcome", "search"]) byId(id).addEventListener("input", () => drawList());
