"""The base of rewards that grade in helper processes."""

from typing import Any, Self

from ..sandbox.pool import Pool


class PooledReward:
    _pool: Pool[Any]

    @property
    def _concurrency(self) -> int:
        return self._pool.size

    def close(self) -> None:
        """End the workers now. They start again if they are needed."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
