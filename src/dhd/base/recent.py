"""A small least-recently-used cache."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """An LRU cache of `size` values, each made by a function that is given with its key.

    Updates replace the whole dict, so threads need no lock and its owner can still be pickled.
    `lru_cache` or `cachetools` on a method would tie the owner into a cycle, and a server would
    then keep each outdated index in memory.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self._values.get(key)
        if value is None:
            value = make()
        others = [item for item in self._values.items() if item[1] is not value]
        self._values = dict([*others, (key, value)][-self._size :])
        return value
