// Draws one tree, and the attempt that is selected in it.

const NOISE_RATES = { "noise/false_positive_rate": "False-positive rate", "noise/false_negative_rate": "False-negative rate" };
const DISCRIMINATOR = {
  "discriminator/human_score": "Demonstrations' score", "discriminator/policy_score": "Policy's score",
  "discriminator/accuracy": "Discriminator's accuracy",
};

const fixed = (value) => (value === null ? "?" : value.toFixed(Math.abs(value) < 10 ? 2 : 0).replace("-0.00", "0.00"));
const signed = (value) => (Number(fixed(value)) > 0 ? "+" : "") + fixed(value);
const tag = (name, text = name) => make("span", { class: `tag ${name}` }, text);
const statusOf = (a) => (a.reward === null ? "unscorable" : a.solved ? "solved" : "failed");
const leftOut = (run) => (run.method === "MURPHY" ? "pruned" : "not trained");

function groupState(attempts) {
  const outcomes = new Set(attempts.map(statusOf).filter((status) => status !== "unscorable"));
  return outcomes.size === 2 ? "contrastive" : ([...outcomes][0] ?? "unscorable");
}

function discriminatorScore(run, attempt) {
  const mode = run.settings.reward_mode ?? "gated";
  if (attempt.credit === null || (mode === "gated" && !attempt.solved)) return null;
  return attempt.credit - (mode === "additive" && attempt.solved ? 1 : 0);
}

let selection = {};

function drawTree(run, tree, matches, wantedId) {
  const buttons = new Map();
  const select = (attempt) => {
    selection = { step: tree.step, tree: tree.tree, attempt: attempt.id };
    markCurrent(buttons.values(), buttons.get(attempt), byId("tree").querySelector(".drawing"));
    drawAttempt(run, tree, attempt);
  };
  const node = (attempt) => {
    const status = statusOf(attempt), shade = status === "failed" && attempt.reward > 0 ? "partial" : status;
    const classes = ["node", shade, attempt.objective === null && "pruned", !matches(attempt) && "dimmed"];
    const attributes = { class: classes.filter(Boolean).join(" "), title: `Attempt ${attempt.id}: ${status}`, click: () => select(attempt) };
    const top = run.method === "VARL" ? attempt.credit : attempt.reward;
    buttons.set(attempt, make("button", attributes, fixed(top), make("small", {}, signed(attempt.advantage))));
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
  const key = `Each box is an attempt: its ${run.method === "VARL" ? "credit" : "reward"} above its advantage. A dashed one is ${leftOut(run)}, and a grey one does not pass the filters.`;
  fill(
    byId("tree"),
    make("div", { class: "heading" }, make("h3", {}, `Step ${tree.step}, tree ${tree.tree}`), make("span", { class: "quiet" }, counted(tree.attempts.length, "attempt"))),
    atStep.length > 0 && facts(atStep),
    make("h4", {}, "Task"),
    make("pre", {}, tree.task),
    make("h4", {}, "Attempts"),
    make("div", { class: "drawing", tabindex: -1, keydown: moveAmong(".node") }, run.method === "MulFeRL" ? [...children.values()].map(stage) : branches(children.get(null))),
    make("p", { class: "quiet" }, key),
  );
  const found = tree.attempts.filter(matches);
  const wanted = tree.attempts.find((attempt) => attempt.id === wantedId);
  select(wanted ?? found.find((attempt) => attempt.solved && attempt.parent !== null) ?? found[0] ?? tree.attempts[0]);
}

function drawAttempt(run, tree, attempt) {
  const parent = tree.attempts.find((other) => other.id === attempt.parent);
  const part = (title, name, content) => [make("h4", {}, title), make("pre", { class: name }, content)];
  const numbers = [
    ["Reward", number(attempt.reward)],
    run.method === "VARL" && ["Discriminator's score", number(discriminatorScore(run, attempt))],
    [run.method === "NoiseCorrectedGRPO" ? "Credit (debiased)" : "Credit", number(attempt.credit)],
    ["Advantage", number(attempt.advantage)],
    ["Objective", attempt.objective?.toUpperCase() ?? leftOut(run)],
  ];
  fill(
    byId("attempt"),
    make(
      "div",
      { class: "heading" },
      make("h3", {}, `Attempt ${attempt.id}, turn ${attempt.turn}`),
      make("span", {}, attempt.truncated && [tag("partial", "cut short"), " "], tag(statusOf(attempt))),
    ),
    facts(numbers.filter(Boolean)),
    parent?.feedback && part("Feedback on its parent", "given", parent.feedback),
    part("Reply", "reply", attempt.completion),
    parent && part("Changes from its parent", "diff", parent.completion === attempt.completion ? "None: it is the same reply." : diff(parent.completion, attempt.completion)),
    attempt.feedback && part("Feedback", "feedback", attempt.feedback),
  );
}
