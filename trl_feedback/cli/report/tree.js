// Draws one tree, and keeps which attempt is selected in it.

const NOISE_RATES = { "noise/false_positive_rate": "False-positive rate", "noise/false_negative_rate": "False-negative rate" };
const DISCRIMINATOR = {
  "discriminator/human_score": "Demonstrations' score", "discriminator/policy_score": "Policy's score",
  "discriminator/accuracy": "Discriminator's accuracy",
};

const leftOut = (run) => (run.method === "MURPHY" ? "pruned" : "not trained");

function groupState(attempts) {
  const outcomes = new Set(attempts.map(statusOf).filter((status) => status !== "unscorable"));
  return outcomes.size === 2 ? "contrastive" : ([...outcomes][0] ?? "unscorable");
}

// `isChosen` says that the reader opened this tree, or moved in it. It was not just the first of the list.
let selection = {};

function drawTree(run, tree, filters, wanted) {
  const buttons = new Map(), passing = new Set(filters.passing(tree));
  const select = (attempt, isChosen) => {
    selection = { run: run.name, step: tree.step, tree: tree.tree, attempt: attempt.id, isChosen };
    markCurrent([...buttons.values()], buttons.get(attempt), byId("tree").querySelector(".drawing"));
    drawAttempt(run, tree, attempt, filters);
  };
  const node = (attempt) => {
    const status = statusOf(attempt), shade = status === "failed" && attempt.reward > 0 ? "partial" : status;
    const classes = ["node", shade, attempt.objective === null && "pruned", !passing.has(attempt) && "dimmed"];
    const click = (event) => {
      select(attempt, true);
      if (event.detail) revealAttempt(); // it is 0 for a key
    };
    const attributes = { class: classes.filter(Boolean).join(" "), title: `Attempt ${attempt.id}: ${status}`, click, keydown: enterAttempt };
    const top = run.method === "VARL" ? attempt.credit : attempt.reward;
    buttons.set(attempt, make("button", attributes, brief(top), make("small", {}, attempt.objective === "fco" ? "FCO" : signed(attempt.advantage))));
    return buttons.get(attempt);
  };
  const children = new Map();
  for (const attempt of tree.attempts) children.set(attempt.parent, [...(children.get(attempt.parent) ?? []), attempt]);
  const siblings = (attempts) => make("div", { class: "siblings" }, attempts.map(node));
  const branches = (attempts) => {
    if (!attempts.some((attempt) => children.has(attempt.id))) return siblings(attempts);
    const below = (id) => children.has(id) && [make("span", { class: "edge" }), branches(children.get(id))];
    return make("div", {}, attempts.map((attempt) => make("div", { class: "branch" }, node(attempt), below(attempt.id))));
  };
  // MulFeRL retries whole groups, so its tree is a chain of them.
  const stage = (attempts) => {
    const title = `Turn ${attempts[0].turn}${attempts[0].turn > 1 ? ", with feedback" : ""} `;
    return make("div", { class: "stage" }, make("p", { class: "quiet" }, title, tag(groupState(attempts))), siblings(attempts));
  };

  const atStep = Object.entries({ ...NOISE_RATES, ...DISCRIMINATOR }).flatMap(([name, label]) => {
    const point = run.curves[name]?.find(([step]) => step >= tree.step);
    return point ? [[label + (point[0] === tree.step ? "" : ` (step ${point[0]})`), number(point[1])]] : [];
  });
  const key = `Each box is an attempt: its ${run.method === "VARL" ? "credit" : "reward"} above its advantage. A dashed one is ${leftOut(run)}, and a grey one does not pass the filters. Enter goes to the attempt, and Escape comes back.`;
  fill(
    byId("tree"),
    make("div", { class: "heading" }, make("h3", {}, `Step ${tree.step}, tree ${tree.tree}`), make("span", { class: "quiet" }, counted(tree.attempts.length, "attempt"))),
    !passing.size && make("p", { id: "left-open", class: "quiet" }, "This tree does not pass the filters. It stays until you open another."),
    atStep.length > 0 && facts(atStep),
    passage("Task", "task", filters.marked(tree.task)),
    make("h4", {}, "Attempts"),
    make("div", { class: "drawing", tabindex: -1, keydown: moveAmong(".node") }, run.method === "MulFeRL" ? [...children.values()].map(stage) : branches(children.get(null))),
    make("p", { class: "quiet" }, key),
  );
  scrollToMarks(byId("tree"));
  select(tree.attempts.find((attempt) => attempt.id === wanted.attempt) ?? filters.best(tree) ?? tree.attempts[0], wanted.isChosen);
}
