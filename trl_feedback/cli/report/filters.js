// Which attempts pass the filters, what the list calls their tree, and where in a text the search was found.

const statusOf = (attempt) => (attempt.reward === null ? "unscorable" : attempt.solved ? "solved" : "failed");
const parentOf = (tree, attempt) => (tree.byId ??= new Map(tree.attempts.map((one) => [one.id, one]))).get(attempt.parent);

// Each has the shade of its tag, and its test.
const OUTCOMES = {
  "any": ["", () => true],
  "solved at once": ["solved", (a) => statusOf(a) === "solved" && a.turn === 1],
  "solved after feedback": ["solved", (a) => statusOf(a) === "solved" && a.turn > 1],
  "failed": ["failed", (a) => statusOf(a) === "failed"],
  "never solved": ["failed", (a, tree) => outcomeOf(tree) === "never solved"],
  "pruned or not trained": ["unscorable", (a) => a.objective === null],
  "cut short": ["partial", (a) => a.truncated],
  "unscorable": ["unscorable", (a) => a.reward === null],
};

function outcomeOf(tree) {
  const has = (name) => tree.attempts.some(OUTCOMES[name][1]);
  return (tree.outcome ??= ["solved at once", "solved after feedback"].find(has) ?? (has("failed") ? "never solved" : "unscorable"));
}

function readFilters() {
  const first = Number(byId("first-step").value || 0), last = Number(byId("last-step").value || Infinity);
  const query = byId("search").value.trim(), outcome = byId("outcome").value, [shade, hasOutcome] = OUTCOMES[outcome];
  const pattern = query && new RegExp(`(${query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu");
  const has = (text) => !pattern || pattern.test(text ?? "");
  const says = (attempt) => has(attempt.completion) || has(attempt.feedback);
  const passing = (tree) => {
    if (tree.step < first || tree.step > last) return [];
    const inTask = has(tree.task);
    return tree.attempts.filter((a) => hasOutcome(a, tree) && (inTask || says(a) || has(parentOf(tree, a)?.feedback)));
  };
  // The attempt to show first: one with the words itself, and a repair if there is one.
  const best = (tree) => {
    const found = passing(tree), own = found.filter(says), choices = own.length ? own : found;
    return choices.find((attempt) => attempt.solved && attempt.parent !== null) ?? choices[0];
  };
  // Under a filter on attempts, a tree is tagged with how many pass it.
  const tagOf = (tree) => {
    const isOfTree = outcome === "any" || outcome === "never solved";
    return isOfTree ? tag(OUTCOMES[outcomeOf(tree)][0], outcomeOf(tree)) : tag(shade, `${passing(tree).length} ${outcome}`);
  };
  const marked = (text) => (pattern ? text.split(pattern).map((part, index) => (index % 2 ? make("mark", {}, part) : part)) : text);
  return { passing, best, tagOf, marked };
}

function scrollToMarks(panel) {
  for (const text of panel.querySelectorAll("pre")) {
    const mark = text.querySelector("mark");
    if (mark) scrollWithin(text, mark);
  }
}
