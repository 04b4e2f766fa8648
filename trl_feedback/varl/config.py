"""VARL's options."""

from dataclasses import dataclass

from ..config import option
from ..options import refuse
from ..records import Options
from ..trainer.retry_config import CreditConfig

REWARD_MODES = ("gated", "additive", "discriminator_only")


@dataclass
class VARLConfig(CreditConfig):
    """Configuration for [`VARLTrainer`]. It has every option of [`FeedbackConfig`].

    Args:
        max_turns (`int`, *optional*, defaults to `1`):
            Attempts in the longest chain. Above 1, failures are retried, with the options of [`RetryConfig`].
            `credit` is then `"mars"` or `"mers"`, with the options that [`MurphyConfig`] describes.
        scale_rewards (`str`, *optional*, defaults to `"none"`):
            Dividing by a group's deviation would turn scores of 0.50 and 0.51 into large opposite advantages.
        reward_mode (`str`, *optional*, defaults to `"gated"`):
            `"gated"` is `solved * D`. The ablations are `"additive"` (`solved + D`) and `"discriminator_only"` (`D`).
        discriminator_warmup_steps (`int`, *optional*, defaults to `20`):
            First steps, in which only the discriminator trains. They come on top of a run in epochs, and of a
            `max_steps` that they would use up. A larger `max_steps` includes them.
        discriminator_accuracy_threshold (`float`, *optional*, defaults to `0.8`):
            The discriminator is updated only while its accuracy on the latest batch is below this.
        discriminator_learning_rate (`float`, *optional*, defaults to `1e-4` with LoRA and `2e-5` without):
            For its own AdamW optimizer.
        discriminator_lora_rank (`int`, *optional*):
            `0` tunes it fully. If `None`, models above 500M parameters get rank 16, and others are tuned fully.
        discriminator_batch_size (`int`, *optional*, defaults to `32`):
            Examples in one update over all ranks, half of them demonstrations.
        discriminator_micro_batch_size (`int`, *optional*, defaults to `4`):
            Examples in one forward pass.
        discriminator_max_length (`int`, *optional*, defaults to `1024`):
            Tokens in an example. The prompt is cut before the features are.
        replay_recent_size (`int`, *optional*, defaults to `256`):
            Size of the buffer of the latest solved outputs.
        replay_reservoir_size (`int`, *optional*, defaults to `2048`):
            Size of the uniform sample of all solved outputs.
    """

    max_turns: int = option(1, "Attempts in the longest chain. Above 1, failures are retried.")
    scale_rewards: str = option("none", "As in TRL. VARL needs 'none'.")
    reward_mode: str = option("gated", "How the verdict and the discriminator combine.", choices=REWARD_MODES)
    discriminator_warmup_steps: int = option(20, "First steps, in which only the discriminator trains.")
    discriminator_accuracy_threshold: float = option(0.8, "Update the discriminator only below this accuracy.")
    discriminator_learning_rate: float | None = option(None, "Default: 1e-4 with LoRA, and 2e-5 without.")
    discriminator_lora_rank: int | None = option(None, "0 tunes it fully. Default: 16 above 500M parameters, else 0.")
    discriminator_batch_size: int = option(32, "Examples in one update of the discriminator.")
    discriminator_micro_batch_size: int = option(4, "Examples in one forward pass of the discriminator.")
    discriminator_max_length: int = option(1024, "Tokens in one of the discriminator's examples.")
    replay_recent_size: int = option(256, "Size of the buffer of the latest solved outputs.")
    replay_reservoir_size: int = option(2048, "Size of the uniform sample of all solved outputs.")

    def _validate(self) -> None:
        super()._validate()
        self._require_choice("reward_mode", REWARD_MODES)
        self._require_count("discriminator_lora_rank", 0, optional=True)
        least = {"discriminator_warmup_steps": 0, "discriminator_batch_size": 4, "discriminator_micro_batch_size": 1}
        least |= {"discriminator_max_length": 32, "replay_recent_size": 1, "replay_reservoir_size": 1}
        for name, value in least.items():
            self._require_count(name, value)
        for name in ("discriminator_accuracy_threshold", "discriminator_learning_rate"):
            if not (getattr(self, name) or 0) >= 0:
                raise ValueError(f"{name} must be at least 0, but got {getattr(self, name)}.")
        if self.max_turns > 1 and self.reward_mode != "gated":
            reason = "a failure could then score higher than its repair"
            raise refuse(f"reward_mode={self.reward_mode!r} with max_turns above 1", reason, "Use 'gated'")

    def retry_settings(self) -> Options:
        return super().retry_settings() if self.max_turns > 1 else {}
