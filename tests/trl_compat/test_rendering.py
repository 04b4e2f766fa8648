"""Prompts are rendered through the tokenizer's public methods, and must be the tokens that TRL's own code gives."""

import pytest
from tokenizers.processors import TemplateProcessing
from transformers import CLIPImageProcessorPil, LlavaProcessor
from trl import GRPOTrainer

from tests import kit
from trl_feedback.trl_compat.rendering import render_with

PARTS = kit.CHATML.replace("m.content", "m.content[0].text")  # a processor's template takes only lists of parts
EXTRAS = "{{ tools | tojson if tools is not none }}{{ mood }}"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]


def add(a: int) -> int:
    """Add one.

    Args:
        a: A number.
    """
    return a + 1


def trainer_for(tiny, folder, is_processor):
    trainer = kit.murphy(tiny, folder, chat_template_kwargs={"mood": "Calm."})
    tokenizer = kit.tokenizer(EXTRAS + kit.CHATML)
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<pad> $A", special_tokens=[("<pad>", 0)])
    processor = LlavaProcessor(CLIPImageProcessorPil(), tokenizer, chat_template=EXTRAS + PARTS)
    trainer.processing_class, trainer._is_vlm = processor if is_processor else tokenizer, is_processor
    return trainer


@pytest.mark.parametrize("is_processor", [False, True], ids=["tokenizer", "processor"])
def test_the_tokens_are_trls(tiny, tmp_path, is_processor):
    trainer = trainer_for(tiny, tmp_path, is_processor)
    for prompt, trainer.tools, trainer.chat_template in [
        ("Why?", [], None),
        (CHAT, [], None),
        (CHAT, [add], None),
        (CHAT, [add], "{{ messages | length }} messages"),
    ]:
        (expected,), _, _ = GRPOTrainer._tokenize_prompts(trainer, [prompt])
        assert render_with(trainer, prompt, trainer.tools).tolist() == expected


def test_an_earlier_call_of_a_tool_needs_no_content(tiny, tmp_path):
    chat = [*CHAT, {"role": "assistant", "tool_calls": []}, {"role": "user", "content": "And now?"}]
    rendered = kit.tokenizer().decode(render_with(kit.murphy(tiny, tmp_path), chat, []))
    assert "<|im_start|>assistant\n<|im_end|>\n<|im_start|>user\nAnd now?" in rendered


def test_an_image_is_refused_and_a_chat_needs_a_template(tiny, tmp_path):
    trainer = kit.murphy(tiny, tmp_path)
    with pytest.raises(ValueError, match="images in prompts"):
        render_with(trainer, [{"role": "user", "content": [{"type": "image", "image": "cat.png"}]}], [])
    trainer.processing_class.chat_template = None
    with pytest.raises(ValueError, match="chat_template is not set"):
        render_with(trainer, CHAT, [])
