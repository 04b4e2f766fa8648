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
    "an animal": "horse tiger mouse sheep rabbit monkey whale snake zebra camel eagle spider",
    "a colour": "green purple yellow brown black white violet scarlet crimson indigo",
    "a food": "bread cheese apple pasta butter carrot onion pizza honey lemon melon bacon",
    "a tool": "hammer drill wrench shovel chisel pliers ladder needle brush knife",
    "a country": "france japan brazil kenya india spain egypt canada norway italy",
    "a garment": "shirt jacket scarf glove dress skirt sweater boots apron jeans",
}
KIND_OF = {word: kind for kind, words in THINGS.items() for word in words.split()}
WORDS = sorted(KIND_OF)


def task(rng: random.Random) -> Task:
    """A question of any level. `guesses` are replies of the right form, and for a copy the right one alone."""
    level, number, word = rng.choices(["easy", "medium", "hard"], [2, 5, 3])[0], rng.randrange(100), rng.choice(WORDS)
    if level == "easy":
        question, right, clue, guesses = f"Copy: It is {word}.", word, "Copy it.", [word]
    elif level == "medium":
        question, right, guesses = f"What is {rng.choice([word, 'mine'])}?", KIND_OF[word], sorted(THINGS)
        clue = f"Mine is {word}."
    else:
        key = rng.randrange(3, 24)
        question, right, clue = f"Shift {word} by {key}.", _moved(word, key), "Count again."
        guesses = [_moved(word, key + error) for error in (1, 2)]
    replies = [f"It is {guess}." for guess in guesses]
    return {"prompt": f"{number}. {question}\n", "word": right, "clue": clue, "difficulty": level, "guesses": replies}


def _moved(word: str, key: int) -> str:
    letters = string.ascii_lowercase
    return word.translate(str.maketrans(letters, letters[key:] + letters[:key]))


def reward(completions: Sequence[str], word: Sequence[str], clue: Sequence[str], **_: object) -> list[Verdict]:
    return [
        Verdict(1.0) if reply.strip() == f"It is {right}." else Verdict(0.0, hint)
        for reply, right, hint in zip(completions, word, clue, strict=True)
    ]
