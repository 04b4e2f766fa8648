// Which charts are drawn, of which runs, and against what.

const HEADLINES = [
  /^(eval_)?reward$/, /^solved_within\//, /^eval_(\w+_)?solved_within\//, /^completions\/clipped_ratio$/,
  /^solve_rate\//, /^(repair|rescue|pass)_rate$/, /^groups\/turn_1\//, /^fco\/loss$/,
  /^distillation\//, /^feedback\/(requested|leaked)$/, /^tools\//,
  /^discriminator\/(accuracy|human_score|policy_score)$/, /^countdown\//,
  /^noise\/(false_positive_rate|false_negative_rate|debiased_reward)$/, /^kl$/, /^completions\/mean_length$/,
];
const GLOSSES = { "completions/clipped_ratio": "cut off" };
const AXES = {
  steps: { place: (run, step) => step, describe: (step) => `step ${step}` },
  // No two runs log at the same count, so they are compared between their points.
  tokens: { place: (run, step) => run.tokens?.[step], describe: (count) => `${number(count)} tokens`, interpolates: true },
};

function linesOf(name, arms, axis, amount) {
  const seedOf = (run) => {
    const logged = (run.curves[name] ?? []).map(([step, value]) => [axis.place(run, step), value]).filter(([x]) => x !== undefined);
    return logged.length ? [{ logged, drawn: smoothed(logged, amount) }] : [];
  };
  return arms.map((arm) => ({ arm, seeds: arm.runs.flatMap(seedOf) })).filter(({ seeds }) => seeds.length);
}

function notesOn(lines, runs, names, axis) {
  const uncounted = runs.filter((run) => !run.tokens).map((run) => run.name), byTokens = axis === AXES.tokens;
  const hasGaps = (run) => run.tokens && names.some((name) => run.curves[name]?.some(([step]) => !(step in run.tokens)));
  return [
    !RUNS.some((run) => run.tokens) && "No run has logged sampled_tokens from its start, so curves are against steps only.",
    byTokens && uncounted.length && `Not drawn, as sampled_tokens was not logged from the start: ${uncounted.join(", ")}.`,
    byTokens && runs.some(hasGaps) && "Values at steps with no logged count of tokens are left out.",
    byTokens && runs.length > 1 && "≈ marks a value between two logged ones.",
    lines.some(({ seeds }) => seeds.length > 1) && "A line is the mean of an arm's seeds, and its band is their range.",
    lines.some(({ seeds }) => seeds.some(({ logged, drawn }) => logged !== drawn)) && "Long curves are smoothed. Faint lines are what was logged.",
  ].filter(Boolean).join(" ");
}

function drawCurves() {
  const arms = shownArms(), runs = arms.flatMap((arm) => arm.runs), axis = AXES[byId("axis").value];
  const names = unique(runs.flatMap((run) => Object.keys(run.curves))).sort();
  const isRepeat = (name) => name === "solve_rate/turn_1" && runs.every((run) => run.curves["solved_within/turn_1"]);
  const headlines = HEADLINES.flatMap((pattern) => names.filter((name) => pattern.test(name) && !isRepeat(name)));
  const shown = byId("all-metrics").checked || !headlines.length ? unique([...headlines, ...names]) : headlines;
  const lines = shown.map((name) => linesOf(name, arms, axis, Number(byId("smoothing").value)));
  const charts = shown.flatMap((name, index) => (lines[index].length ? [chart(name, GLOSSES[name], lines[index], axis)] : []));
  const nothing = !runs.length ? "Every run is hidden." : names.length ? "Nothing can be drawn against tokens." : "No step has been logged yet.";
  fill(byId("curves"), charts.length ? charts : make("p", { class: "quiet" }, nothing));
  fill(byId("curves-note"), notesOn(lines.flat(), runs, shown, axis));
}

byId("axis").querySelector("[value=tokens]").disabled = !RUNS.some((run) => run.tokens);
// Arms that were given a budget of tokens are compared by it.
if (ARMS.length > 1 && RUNS.every((run) => run.tokens && Number(run.settings.max_sampled_tokens) > 0)) byId("axis").value = "tokens";
if (RUNS.some((run) => run.curves.reward?.length > 40)) byId("smoothing").value = 0.5;
for (const id of ["axis", "smoothing", "all-metrics"]) byId(id).addEventListener("input", drawCurves);
