"""What is kept in memory, up to a number of bytes."""

from collections import OrderedDict
from threading import Lock
from typing import Any

Key = tuple[str | int, ...]
"""The id of a model or data set, then which piece of it."""


class Cache:
    """The least recently used go first. Values never change, so they cannot go stale."""

    def __init__(self, capacity: int) -> None:
        self.size = 0
        self._capacity = capacity
        self._entries: OrderedDict[Key, tuple[Any, int]] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Key) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Key, value: Any, size: int) -> None:
        with self._lock:
            if size > self._capacity or key in self._entries:
                return
            self._entries[key] = value, size
            self.size += size
            while self.size > self._capacity:
                self.size -= self._entries.popitem(last=False)[1][1]

    def forget(self, id: str) -> None:
        with self._lock:
            for key in [key for key in self._entries if key[0] == id]:
                self.size -= self._entries.pop(key)[1]
