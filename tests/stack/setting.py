"""What a case needs in order to run alike in one process, under DDP, ZeRO-3 and FSDP2."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig
from torch.distributed.tensor import DTensor

from tests import kit
from trl_feedback import MurphyConfig, MurphyTrainer
from trl_feedback.generation.sampler import Generated


def skip_shared_memory_build():
    """DeepSpeed would spend a minute compiling an optional transport."""
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


@dataclass
class Setting:
    backend: str
    model: str
    folder: Path

    @property
    def rank(self):
        return int(os.environ.get("RANK", 0))

    @property
    def ranks(self):
        return 1 if self.backend == "one" else 2

    def build(self, reward=kit.verifier, method=(MurphyTrainer, MurphyConfig), rows=8, lora=False, **options):
        """`rows` is the batch over all ranks."""
        arguments = {"train_dataset": kit.tasks(12), **options.pop("trainer", {})}
        defaults = {"per_device_train_batch_size": rows // self.ranks, "per_device_eval_batch_size": 8 // self.ranks}
        if self.backend != "one":
            defaults |= {"ddp_backend": "gloo", "ddp_timeout": 90, "use_cpu": self.backend in ("ddp", "fsdp2")}
        if method[1] is MurphyConfig:
            defaults["credit"] = "mars"
        config = method[1](**kit.options(self.folder, **defaults | options))
        if lora:
            arguments["peft_config"] = LoraConfig(r=4, target_modules=["q_proj", "v_proj", "down_proj"])
        trainer = method[0](self.model, reward, config, **arguments)
        assert trainer.accelerator.num_processes == self.ranks
        if lora:
            generator = torch.Generator().manual_seed(0)
            adapters = [parameter for parameter in trainer.model.parameters() if parameter.requires_grad]
            with self.gathered(adapters, modifier_rank=0):
                for parameter in adapters:
                    parameter.data.copy_(0.1 * torch.randn(parameter.shape, generator=generator))
        return trainer

    def gathered(self, parameters, **options):
        if not any(hasattr(parameter, "ds_id") for parameter in parameters):
            return nullcontext()
        import deepspeed

        return deepspeed.zero.GatheredParameters(parameters, **options)

    def weights(self, model):
        with self.gathered(list(model.parameters())):
            weights = (weight for name, weight in model.named_parameters() if ".teacher." not in name)
            return kit.flat(weight.full_tensor() if isinstance(weight, DTensor) else weight for weight in weights)

    def train(self, trainer, **kwargs):
        before = self.weights(trainer.model)
        trainer.train(**kwargs)
        if self.backend == "zero3":
            assert all(p.ds_tensor.numel() == -(-p.ds_numel // 2) for p in trainer.model.parameters())
        if self.backend == "fsdp2":
            assert all(p.to_local().size(0) <= -(-p.size(0) // 2) for p in trainer.model.parameters())
        if self.backend == "ddp":
            assert isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
        after = self.weights(trainer.model)
        critic = kit.flat(trainer.discriminator.parameters()) if hasattr(trainer, "discriminator") else torch.zeros(1)
        return {"discriminator": critic, "weights": after, "change": after - before, "logs": trainer.state.log_history}


def fix_samples(trainer):
    """Generate for real, then replace each row with one that depends only on its context, place and step."""
    generate = trainer._rollouts.sampler.generate

    def fixed(groups, repeats):
        assert len(generate(groups, repeats)) == len(groups)
        step, first = trainer.state.global_step, sum(trainer.ranks.concatenate([len(groups)])[: trainer.ranks.index])
        torch.manual_seed(step)  # the shuffle into batches follows
        generated = []
        for number, group in enumerate(groups, first):
            rng = np.random.default_rng([kit.checksum(group.prompt_ids.tolist()), number % group.size, step])
            generated.append(Generated([*rng.integers(40, 90, rng.integers(1, 7)).tolist(), kit.EOS], False))
        return generated

    trainer._rollouts.sampler.generate = fixed
    return trainer
