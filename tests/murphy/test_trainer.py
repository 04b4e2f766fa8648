import pytest
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback import Verdict, read_rollouts
from trl_feedback.retry.contexts import Contexts, Turn
from trl_feedback.text.prompts import Prompts


def says_yes(completions, **_):
    return [Verdict(float(completion[0]["content"] == "yes"), "Say yes.") for completion in completions]


def test_metrics_of_a_known_tree(tiny, tmp_path):
    options = {"num_retries": 2, "pruning": "inter", "pruning_budget": 2, "eval_strategy": "steps", "eval_steps": 1}
    trainer = kit.murphy(tiny, tmp_path, says_yes, trainer={"eval_dataset": kit.tasks(3, word="Test")}, **options)
    # One root in four is solved, and only the retries of "no 1" include a repair.
    kit.script(
        trainer, lambda text, n: "yes" if n % 4 == 0 and ("no 1" in text or "Say" not in text) else f"no {n % 4}"
    )
    trainer.train()
    expected = {"solve_rate/turn_1": 1 / 4, "solve_rate/turn_2": 1 / 6, "repair_rate": 1 / 3, "tree_size": 10}
    expected |= {"pruned_share": 2 / 10, "reward": 2 / 10}
    training, evaluation = trainer.state.log_history[:2]
    for name, value in expected.items():
        assert training[name] == evaluation[f"eval_{name}"] == pytest.approx(value)
    seconds = [training[f"seconds/{phase}"] for phase in ("sampling", "grading", "updating")]
    assert min(seconds) > 0 and sum(seconds) == pytest.approx(training["step_time"], rel=0.5)
    assert set(read_rollouts(tmp_path)["step"]) == {1} and len(read_rollouts(tmp_path)) == 20


@pytest.mark.parametrize(
    ("verdict", "threshold", "rows"),
    [(0.7, 0.7, 8), (0.69, 0.7, 40), (Verdict(0.1, solved=True), 1.0, 8), (Verdict(1.0, solved=False), 1.0, 40)],
)
def test_what_counts_as_solved(tiny, tmp_path, verdict, threshold, rows):
    kit.murphy(tiny, tmp_path, lambda prompts, **_: [verdict] * len(prompts), solved_threshold=threshold).train()
    assert len(read_rollouts(tmp_path)) == rows


def test_shaping_is_added_to_credit_and_not_backed_up(tiny, tmp_path):
    def length(completion_ids, **_):
        return [float(len(ids)) for ids in completion_ids]

    options = {"verifier": "verifier", "reward_weights": [2.0, 0.1], "scale_rewards": "none"}
    kit.murphy(tiny, tmp_path, [kit.verifier, length], **options).train()
    rows = read_rollouts(tmp_path).to_pandas()
    total = 2.0 * rows.credit + 0.1 * rows.completion_ids.map(len)
    assert rows.advantage.tolist() == pytest.approx(
        (total - total.groupby(rows.group).transform("mean")).tolist(), abs=1e-6
    )
    assert rows.credit.max() == 1 and (rows.credit > rows.reward).any()


def test_the_template_and_plain_text_contexts(tiny, tmp_path):
    dataset = kit.tasks(2, chat=False)
    trainer = kit.murphy(tiny, tmp_path, kit.always(0.0, "why"), dataset, feedback_template='{"error": "{feedback}"}')
    sampled = kit.script(trainer, lambda *_: "reply")
    trainer.train()
    assert trainer.processing_class.decode(sampled[8]) == 'Task 0: reply\n\n{"error": "why"}\n\n'


def test_a_retry_with_no_room_is_counted_and_not_sampled(tiny, tmp_path):
    trainer = kit.murphy(tiny, tmp_path, kit.always(0.0), max_context_length=70)
    trainer.train()
    assert kit.last_log(trainer)["contexts/no_room"] == 8 and len(read_rollouts(tmp_path)) == 8


@pytest.mark.parametrize(
    ("limit", "kept", "lost"),
    [(300, "ABCD", ""), (150, "CD", "AB"), (100, "C", "ABD"), (50, "", "ABCD")],
)
def test_old_turns_go_first_then_feedback_then_the_reply(limit, kept, lost):
    tokenizer = kit.tokenizer()
    builder = Contexts(Prompts.of(tokenizer, limit), "{feedback}", 99)
    context = builder.build("the task. ", [Turn("A" * 50, "B" * 50), Turn("C" * 50, "D" * 50)])
    assert context.prompt.startswith("the task. ") and len(context.ids) <= limit
    assert "".join(letter for letter in "ABCD" if letter * 50 in context.prompt) == kept
    assert context.shortened == bool(lost)


def test_a_saved_adapter_loads_with_the_trained_weights(tiny, tmp_path):
    trainer = kit.murphy(tiny, tmp_path, trainer={"peft_config": LoraConfig(r=2)}, learning_rate=1.0, beta=0.1)
    trainer.train()
    trainer.save_model()
    base, row = AutoModelForCausalLM.from_pretrained(tiny), read_rollouts(tmp_path)[0]
    before = kit.logps(base, row)
    after = kit.logps(PeftModel.from_pretrained(base, tmp_path), row)
    assert after.allclose(kit.logps(trainer.model, row), atol=1e-6) and not after.allclose(before)


def test_bfloat16_stays_close_to_float32(tiny, tmp_path):
    gradients = []
    for dtype in ("bfloat16", "float32"):
        trainer = kit.murphy(tiny, tmp_path, model_init_kwargs={"dtype": dtype})
        kit.script(trainer, lambda context, count: f"{count}{len(context)}")
        gradients += kit.train(trainer)
        assert trainer.sharing.packed
    assert kit.relative_error(gradients[0].float(), gradients[1]) < 0.05
