"""Generated questions about words, which mix three kinds as real sets do.

A fifth ask for a copy, and are always solved. Half ask what kind of thing a word names, and are sometimes solved: half
of those leave the word to the feedback. The rest ask for a cipher, and are out of a small model's reach.
"""

import random
import string
from collections.abc import Sequence

from trl_feedback import Verdict
from trl_feedback.rollouts.tree import Task

THINGS = {
    "animal": "horse tiger mouse sheep rabbit monkey whale snake zebra camel eagle spider",
    "color": "green purple yellow brown black white violet scarlet crimson indigo",
    "food": "bread cheese apple pasta butter carrot onion pizza honey lemon melon bacon",
    "tool": "hammer drill wrench shovel chisel pliers ladder needle brush knife",
    "country": "france japan brazil kenya india spain egypt canada norway italy",
    "cloth": "shirt jacket scarf glove dress skirt sweater boots apron jeans",
}
KIND_OF = {word: kind for kind, words in THINGS.items() for word in words.split()}
WORDS = sorted(KIND_OF)
NAMES = [letter + digit for letter in string.ascii_uppercase for digit in string.digits]  # which tell prompts apart


def task(rng: random.Random) -> Task:
    """A question of any level. `guesses` are replies of the right form, and for a copy the right one alone."""
    level, name, word = rng.choices(["easy", "medium", "hard"], [2, 5, 3])[0], rng.choice(NAMES), rng.choice(WORDS)
    if level == "easy":
        question, reply, clue, guesses = f"say {KIND_OF[word]}.", KIND_OF[word], "Copy it.", [KIND_OF[word]]
    elif level == "medium":
        question, reply, guesses = f"what is {rng.choice([word, 'mine'])}?", KIND_OF[word], sorted(THINGS)
        clue = f"Mine is {word}."
    else:
        key = rng.randrange(3, 24)
        question, reply, clue = f"shift {word} by {key}.", _moved(word, key), "No."
        guesses = [_moved(word, key + error) for error in (1, 2)]
    return {"prompt": f"{name}, {question}\n", "reply": reply, "clue": clue, "difficulty": level, "guesses": guesses}


def _moved(word: str, key: int) -> str:
    letters = string.ascii_lowercase
    return word.translate(str.maketrans(letters, letters[key:] + letters[:key]))


def reward(completions: Sequence[str], reply: Sequence[str], clue: Sequence[str], **_: object) -> list[Verdict]:
    return [
        Verdict(1.0) if written.strip() == right else Verdict(0.0, hint)
        for written, right, hint in zip(completions, reply, clue, strict=True)
    ]
