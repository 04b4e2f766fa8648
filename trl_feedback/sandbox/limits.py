"""The limits on what a program may use."""

import math
from dataclasses import dataclass

MB = 2**20
MAX_THREADS = 64
MAX_TASKS = 128  # the processes and threads of a command, together
MAX_FILES = 1000
MAX_DESCRIPTORS = 32


@dataclass(frozen=True)
class Limits:
    """The time, memory and disk that one program may use."""

    timeout: float = 6.0  # seconds for one test case, not counting time spent waiting for a core
    total_timeout: float = 120.0  # the same, for all the cases of one run
    memory_mb: int = 1024
    output_mb: int = 16  # for stdout, for stderr, and for each file
    disk_mb: int = 64

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
                raise ValueError(f"{name} must be a positive number, but got {value!r}.")
        if self.memory_mb < 128:
            raise ValueError(f"memory_mb must be at least 128, which Python itself needs, but got {self.memory_mb}.")
