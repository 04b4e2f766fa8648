"""What can be checked of the engines in one process. `tests/stack` runs them."""

from types import SimpleNamespace

import pytest

from trl_feedback.sharding.engines import FSDP2, Division, division_for, engine_for


def test_fsdp_divides_all_state_among_the_ranks(monkeypatch):
    args = SimpleNamespace(fsdp=False, fsdp_plugin_args=None, deepspeed_plugin=None, world_size=8)
    assert division_for(args) == Division(1, 1, 1)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    assert division_for(args) == Division(8, 8, 8)


@pytest.mark.parametrize(("version", "lazily", "cause"), [(1, False, "FSDP 1"), (2, True, "cpu_ram_efficient_loading")])
def test_fsdp_settings_that_would_train_wrongly_are_refused(version, lazily, cause):
    state = SimpleNamespace(fsdp_plugin=SimpleNamespace(fsdp_version=version, cpu_ram_efficient_loading=lazily))
    engine = engine_for(SimpleNamespace(state=state, gradient_state=SimpleNamespace(plugin_kwargs={})), None)
    assert isinstance(engine, FSDP2)
    with pytest.raises(ValueError, match=cause):
        engine.check(has_token_budget=False)
