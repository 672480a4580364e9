"""A bounded cache that threads and forked processes can share."""

import collections
import os
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class LruCache(Generic[Value]):
    """Evicts the least recently used values while their total cost exceeds `capacity`. Instances are module globals."""

    def __init__(self, capacity: int, get_cost: Callable[[Value], int]) -> None:
        self._capacity, self._get_cost = capacity, get_cost
        self._values: collections.OrderedDict[Hashable, Value] = collections.OrderedDict()
        self._reset_after_fork()
        os.register_at_fork(after_in_child=self._reset_after_fork)

    def _reset_after_fork(self) -> None:
        # It is reentrant because a finalizer, which can run at any allocation, may call `discard`.
        self._lock = threading.RLock()
        self._key_locks: dict[Hashable, threading.Lock] = {}
        self._cost = sum(map(self._get_cost, self._values.values()))

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Hashable, value: Value) -> None:
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._cost += self._get_cost(value)
            while self._cost > self._capacity and len(self._values) > 1:
                self._cost -= self._get_cost(self._values.popitem(last=False)[1])

    def discard(self, key: Hashable) -> None:
        with self._lock:
            if key in self._values:
                self._cost -= self._get_cost(self._values.pop(key))

    def get_or_create(self, key: Hashable, create: Callable[[], Value]) -> Value:
        """Return the cached value. If there is none, one thread calls `create` while the others wait."""
        if (value := self.get(key)) is not None:
            return value
        with self._key_locks.setdefault(key, threading.Lock()):
            try:
                if (value := self.get(key)) is None:
                    value = create()
                    self.put(key, value)
                return value
            finally:
                self._key_locks.pop(key, None)
