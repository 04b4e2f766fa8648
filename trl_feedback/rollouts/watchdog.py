"""Says which of the user's functions a run is waiting for, since a hang looks like any long step."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 60.0


@contextmanager
def watching(what: str) -> Iterator[None]:
    """Warns if the block takes a minute, and again each time that its duration doubles."""
    finished, started = threading.Event(), time.monotonic()

    def watch() -> None:
        while not finished.wait(max(time.monotonic() - started, PATIENCE_SECONDS)):
            logger.warning(f"{what} has been running for {time.monotonic() - started:.0f} s, and the run waits for it.")

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        finished.set()
