"""Ctrl-C at any point of a step, and then `train()` again, gives what an undisturbed run gives."""

import itertools
import signal
import sys

import pytest
from transformers import TrainerCallback

from tests import kit, methods
from tests.stack.setting import fix_samples
from trl_feedback import read_rollouts

OPTIONS = {"gradient_accumulation_steps": 2, "per_device_train_batch_size": 4, "optim": "adamw_torch", "beta": 0.1}
POINTS = 12


class Interrupting(TrainerCallback):
    """Counts the calls of this package's and TRL's functions in one step, and interrupts the call with a number."""

    def __init__(self, step, number=None):
        self.step, self.number, self.calls = step, number, 0

    def on_step_begin(self, args, state, control, **_):
        if state.global_step + 1 == self.step:
            sys.setprofile(self._count)

    def on_pre_optimizer_step(self, *_, **__):
        sys.setprofile(None)

    def _count(self, frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith(("trl_feedback", "trl."))
        if event == "call" and is_ours and not frame.f_code.co_flags & 0x20:  # not a generator that is being closed
            self.calls += 1
            if self.calls == self.number:
                raise KeyboardInterrupt


def build(name, tiny, folder, **options):
    auditor = {"auditor": lambda completion_ids, **_: kit.verifier(completion_ids)} if name == "noise" else {}
    options |= {"audit_share": 0.5} if auditor else {}
    return kit.move_reference(fix_samples(methods.build(name, tiny, folder, auditor, **OPTIONS | options)))


def outcome(trainer):
    models = [trainer.model, getattr(trainer, "discriminator", trainer.model)]
    logs = [
        {k: v for k, v in log.items() if "time" not in k and "second" not in k} for log in trainer.state.log_history
    ]
    weights = kit.flat(itertools.chain(*(model.parameters() for model in models)))
    return weights.tolist(), logs[:-1], read_rollouts(trainer.args.output_dir).to_list()


@pytest.mark.parametrize("name", methods.NAMES)
def test_train_again_after_an_interrupt_in_the_first_step(tiny, tmp_path, name):
    whole, counter = build(name, tiny, tmp_path / "whole"), Interrupting(1)
    whole._sharing_check.decide()
    whole.add_callback(counter)
    whole.train()
    trainer = build(name, tiny, tmp_path / "again")
    trainer._sharing_check.decide()
    for point in range(POINTS):  # each start meets what the interrupt before it left
        callback = Interrupting(1, 1 + counter.calls * point // POINTS)
        trainer.add_callback(callback)
        with pytest.raises(KeyboardInterrupt):
            trainer.train()
        trainer.remove_callback(callback)
    trainer.train()
    assert outcome(trainer) == outcome(whole)


@pytest.mark.parametrize("name", methods.NAMES)
@pytest.mark.parametrize("event", ["on_substep_end", "on_pre_optimizer_step", "on_optimizer_step", "on_step_end"])
def test_resume_with_the_same_trainer_after_an_interrupt(tiny, tmp_path, name, event):
    def interrupt(self, args, state, control, **_):
        if state.global_step == 1 + (event == "on_step_end"):
            raise KeyboardInterrupt

    options = {"save_strategy": "steps", "save_steps": 1}
    whole, trainer = (build(name, tiny, tmp_path / folder, **options) for folder in ("whole", "again"))
    whole.train()
    callback = type("Callback", (TrainerCallback,), {event: interrupt})
    trainer.add_callback(callback)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    trainer.remove_callback(callback)
    trainer.train(resume_from_checkpoint=True)
    assert outcome(trainer) == outcome(whole)


def test_ctrl_c_waits_until_the_optimizer_has_moved_every_weight(tiny, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    whole, trainer = (build("murphy", tiny, tmp_path, max_steps=1) for _ in range(2))
    whole.train()
    trainer.create_optimizer().register_step_pre_hook(lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert kit.flat(trainer.model.parameters()).equal(kit.flat(whole.model.parameters()))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
