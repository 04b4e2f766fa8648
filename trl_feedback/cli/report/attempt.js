// Draws the selected attempt, and takes the reader to it and back.

function discriminatorScore(run, attempt) {
  const mode = run.settings.reward_mode ?? "gated";
  if (attempt.credit === null || (mode === "gated" && !attempt.solved)) return null;
  return attempt.credit - (mode === "additive" && attempt.solved ? 1 : 0);
}

function drawAttempt(run, tree, attempt, { marked }) {
  const parent = parentOf(tree, attempt);
  const numbers = [
    ["Reward", number(attempt.reward)],
    run.method === "VARL" && ["Discriminator's score", number(discriminatorScore(run, attempt))],
    [run.method === "NoiseCorrectedGRPO" ? "Credit (debiased)" : "Credit", number(attempt.credit)],
    attempt.objective !== "fco" && ["Advantage", number(attempt.advantage)],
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
    parent?.feedback && passage("Feedback on its parent", "given", marked(parent.feedback)),
    parent && passage("Changes from its parent", "diff", parent.completion === attempt.completion ? "None: it is the same reply." : diff(parent.completion, attempt.completion)),
    passage("Reply", "reply", marked(attempt.completion)),
    attempt.feedback && passage("Feedback", "feedback", marked(attempt.feedback)),
  );
  scrollToMarks(byId("attempt"));
}

// In a narrow window the attempt is below the tree, and may be out of sight.
function revealAttempt() {
  const { top } = byId("attempt").getBoundingClientRect();
  if (top >= byId("tree").getBoundingClientRect().bottom && top > innerHeight * 0.7) scrollBy(0, top - innerHeight * 0.5);
}

function enterAttempt(event) {
  if (event.key !== "Enter") return;
  event.preventDefault();
  byId("attempt").focus();
}

byId("attempt").addEventListener("keydown", (event) => {
  if (event.key === "Escape") byId("tree").querySelector("[aria-current=true]").focus();
});
