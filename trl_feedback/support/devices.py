"""Carries the caller's CUDA device and stream to another thread. Each thread has its own, and starts on device 0."""

import sys
from collections.abc import Callable


def of_this_thread() -> Callable[[], None]:
    """A function that gives the thread on which it is called this thread's device and stream."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():  # asking would start CUDA in a process that has no use for it
        return lambda: None
    device, stream = torch.cuda.current_device(), torch.cuda.current_stream()

    def adopt() -> None:
        torch.cuda.set_device(device)
        torch.cuda.set_stream(stream)

    return adopt
