"""The update on a full 8x8 tree, with and without shared prefixes, on a small random model of each family."""

from dataclasses import replace
from functools import partial

from tests import kit
from tests.packing import families

from .rig import main
from .timing import compared, in_turns
from .update import Ours

SIZES = {"hidden_size": 256, "intermediate_size": 768, "num_attention_heads": 8, "num_key_value_heads": 2}
LARGER = {
    "olmo3": {"sliding_window": 128},
    "gemma3_text": {"sliding_window": 128},
    "gemma4": {"sliding_window": 128},
    "gemma2": {"sliding_window": 128},
    "gpt_oss": {"sliding_window": 128},
    "qwen3_moe": {"moe_intermediate_size": 384},
    "qwen3_5_text": {"linear_num_key_heads": 4, "linear_num_value_heads": 4, "linear_value_head_dim": 64},
}


def measure(rig, rounds=3):
    for name, sizes in LARGER.items():
        own = replace(rig, shape={})
        own.model = partial(families.build, name, **SIZES | sizes)
        shared, plain = (Ours(own, 150, 100, 60, share_prefixes=share) for share in (True, False))
        seconds = in_turns(rounds, shared.seconds, plain.seconds)
        error = kit.relative_error(shared.step.gradient, plain.step.gradient)
        yield f"{name}: {compared(*seconds, 2)}. Tokens: {plain.tokens / shared.tokens:.2f}x. Gradients: {error:.0e}."


if __name__ == "__main__":
    main(measure)
