"""The discriminator's training data. Pure, and the same on all ranks."""

import random
from collections import deque
from typing import Generic, NamedTuple, TypeVar

from ..records import Record

T = TypeVar("T")


class Example(NamedTuple):
    """What the discriminator reads of one reply or demonstration."""

    prompt: str
    features: str

    def alone(self) -> "Example":
        """The example without its prompt."""
        return Example("", self.features)


Pair = tuple[Example, Example | None]  # a policy's output, and the demonstration for its prompt


class Reservoir(Generic[T]):
    """A uniform sample of everything that has been added (Vitter's algorithm R)."""

    def __init__(self, size: int) -> None:
        self.size, self.seen = size, 0
        self.items: list[T] = []

    def add(self, item: T, rng: random.Random) -> None:
        self.seen += 1
        if len(self.items) < self.size:
            self.items.append(item)
        elif (slot := rng.randrange(self.seen)) < self.size:
            self.items[slot] = item


class Replay:
    """Policy outputs, each with the demonstration for its prompt if there is one.

    An output is trained against its own demonstration, so that the prompt alone tells the discriminator nothing.
    """

    def __init__(self, recent_size: int, reservoir_size: int, seed: int) -> None:
        self.rng = random.Random(seed)
        self.recent: deque[Pair] = deque(maxlen=recent_size)
        self.reservoir, self.demonstrations = Reservoir[Pair](reservoir_size), Reservoir[Example](reservoir_size)

    def add(self, outputs: list[Pair], demonstrations: list[Example]) -> None:
        for entry in outputs:
            self.recent.append(entry)
            self.reservoir.add(entry, self.rng)
        for demonstration in demonstrations:
            self.demonstrations.add(demonstration.alone(), self.rng)

    def draw(self, count: int) -> tuple[list[Example], list[Example]]:
        """`count` demonstrations and `count` outputs, half of those recent and half from the whole run."""
        entries = self.rng.choices(self.recent, k=count // 2) + self.rng.choices(
            self.reservoir.items, k=count - count // 2
        )
        return [own or self.rng.choice(self.demonstrations.items) for _, own in entries], [out for out, _ in entries]

    def state(self) -> Record:
        reservoir = {"seen": self.reservoir.seen, "items": self.reservoir.items}
        demonstrations = {"seen": self.demonstrations.seen, "items": self.demonstrations.items}
        return {
            "rng": self.rng.getstate(),
            "recent": list(self.recent),
            "reservoir": reservoir,
            "demonstrations": demonstrations,
        }

    def load(self, state: Record) -> None:
        def entries(items: list[list[list[str]]]) -> list[Pair]:
            return [(Example(*output), Example(*own) if own else None) for output, own in items]

        version, words, gaussian = state["rng"]
        self.rng.setstate((version, tuple(words), gaussian))
        self.recent = deque(entries(state["recent"]), self.recent.maxlen)
        self.reservoir.seen, self.reservoir.items = state["reservoir"]["seen"], entries(state["reservoir"]["items"])
        self.demonstrations.seen = state["demonstrations"]["seen"]
        self.demonstrations.items = [Example(*item) for item in state["demonstrations"]["items"]]
