import torch
from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback.generation import transformers
from trl_feedback.generation.sampler import Sampling
from trl_feedback.rollouts.scheduling import gather, run
from trl_feedback.rollouts.tree import Group


def test_a_padded_batch_gives_each_sequence_the_greedy_reply_to_its_own_context(tiny):
    sampler = transformers.start(tiny, None, Sampling(5), {}, batch_size=2)
    groups = [Group(task, task["prompt"], sampler.prompts.render(task["prompt"])) for task in kit.tasks(3)]
    model = AutoModelForCausalLM.from_pretrained(tiny)
    samples = run(gather(sampler.sample(group, 0) for group in groups), lockstep=True)
    for group, sample in zip(groups, samples, strict=True):
        ids = group.prompt_ids.tolist()
        for _ in range(5):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
        assert (sample.ids.tolist(), sample.truncated) == (ids[-5:], True)
