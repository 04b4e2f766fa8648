"""Tiny models, tasks and rewards, and a gradient written with plain transformers."""

import math
import zlib
from collections import defaultdict
from importlib.metadata import version

import torch
from datasets import Dataset
from packaging.version import Version
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast, TrainerCallback

from trl_feedback import MurphyConfig, MurphyTrainer, Verdict

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
EOS = 2


def tokenizer(template=CHATML):
    """Bytes, and one merge ("ab"), so that a text can be split in more than one way."""
    names = ["<pad>", "<|im_start|>", "<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    inner = Tokenizer(models.BPE({name: index for index, name in enumerate(names)}, [("a", "b")]))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", eos_token="<|im_end|>", extra_special_tokens=["<|im_start|>"]
    )
    wrapped.add_tokens(["<think>", "</think>"])
    wrapped.chat_template = template
    return wrapped


def tiny_model(architecture="llama", seed=0, **overrides):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 32}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 16384}
    tokens = {"vocab_size": len(tokenizer()), "pad_token_id": 0, "bos_token_id": None, "eos_token_id": EOS}
    config = AutoConfig.for_model(architecture, **sizes | tokens | {"initializer_range": 0.1} | overrides)
    return AutoModelForCausalLM.from_config(config)


def tiny_gemma4(multimodal=False, **overrides):
    sizes = {"global_head_dim": 32, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": len(tokenizer())}
    sizes |= {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
    text = tiny_model("gemma4_text", **sizes | overrides)
    if not multimodal:
        return text
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "position_embedding_size": 16}
    vision |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16}
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model("gemma4", text_config=text.config, vision_config=vision)
    )


def save_tiny(folder, architecture="llama", template=CHATML, **overrides):
    tiny_model(architecture, **overrides).save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return str(folder)


def tasks(count=4, chat=True, word="Task", **columns):
    texts = [f"{word} {index}: " + "say something. " * (index % 3) for index in range(count)]
    prompts = [[{"role": "user", "content": text}] for text in texts] if chat else texts
    return Dataset.from_dict({"prompt": prompts, "number": list(range(count)), **columns})


def checksum(ids):
    return zlib.crc32(repr(list(ids)).encode())


def verifier(completion_ids, **_):
    """Solves about one attempt in four, and gives the others part marks."""
    return [Verdict([0.0, 0.25, 0.5, 1.0][checksum(ids) % 4], f"Hint {checksum(ids) % 97}.") for ids in completion_ids]


def always(value, feedback="Wrong."):
    def constant(completions, **_):
        return [None if value is None else Verdict(value, feedback) for _ in completions]

    return constant


def options(output_dir, **overrides):
    """Plain SGD with no clipping, and completions of varied length."""
    return {
        "output_dir": str(output_dir),
        "use_cpu": True,
        "bf16": False,
        "num_generations": 4,
        "per_device_train_batch_size": 8,
        "max_completion_length": 8,
        "generation_kwargs": {"sequence_bias": [[[EOS], 4.0]]},
        "max_steps": 1,
        "optim": "sgd",
        "learning_rate": 0.01,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "activation_checkpointing": False,
        "shuffle_dataset": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    } | overrides


def murphy(model, output_dir, reward=verifier, dataset=None, trainer=None, **overrides):
    """With the paper's tree, unless `credit` says otherwise."""
    config = MurphyConfig(**options(output_dir, **{"credit": "mars"} | overrides))
    return MurphyTrainer(model, reward, config, tasks() if dataset is None else dataset, **(trainer or {}))


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def gradient_of(model):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return flat(torch.zeros_like(p) if p.grad is None else p.grad for p in trained)


def train(trainer, **kwargs):
    """Train, and return each optimizer step's gradient."""
    gradients = []

    class Capture(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            gradients.append(gradient_of(model))

    trainer.add_callback(Capture())
    trainer.train(**kwargs)
    return gradients


def stop_at(trainer, step):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= state.global_step == step

    trainer.add_callback(Stop())
    return trainer


def norm(tensor):
    """On a CPU, `Tensor.norm` in float32 drops small terms: for a billion weights it is far too low."""
    return math.hypot(*(part.double().norm().item() for part in tensor.flatten().split(2**22)))


def relative_error(actual, expected):
    scale = norm(expected)
    assert scale > 0, "the comparison would be vacuous"
    return norm(actual - expected) / scale


def move_reference(trainer):
    """At the first step the policy is its reference, and the KL term has no gradient."""
    generator = torch.Generator().manual_seed(1)
    for parameter in trainer.ref_model.parameters():
        parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator)
    return trainer


def script(trainer, reply):
    """Replace the generator. `reply(context text, how many times it has been asked)` gives text or ids."""
    asked, seen = defaultdict(int), []

    def generate(prompt_ids, *_, **__):
        completions = []
        for ids in prompt_ids:
            key = (trainer.state.global_step, tuple(ids))
            answer = reply(trainer.processing_class.decode(ids), asked[key])
            asked[key] += 1
            seen.append(list(ids))
            completions.append([*trainer.processing_class.encode(answer), EOS] if isinstance(answer, str) else answer)
        return completions, None, None

    trainer._generate_single_turn = generate
    return seen


def logps(model, row, temperature=1.0):
    """One logged attempt's log-probabilities, with no padding, packing or fused head."""
    ids = torch.tensor([row["prompt_ids"] + row["completion_ids"]])
    logits = model(ids).logits[0, len(row["prompt_ids"]) - 1 : -1] / temperature
    return logits.log_softmax(-1).gather(1, torch.tensor(row["completion_ids"])[:, None])[:, 0]


def standardised(values):
    values = torch.tensor(values, dtype=torch.float64)
    return ((values - values.mean()) / (values.std() + 1e-4)).tolist()


def last_log(trainer):
    return next(entry for entry in reversed(trainer.state.log_history) if "reward" in entry)


def transformers_is_before(release):
    return Version(version("transformers")) < Version(release)
