"""A lock that keeps several threads from compiling the same function at once."""

import threading
from collections.abc import Callable
from typing import Any


class OncePerShape:
    """Lets one thread at a time be the first to call a jitted function with a new batch shape.

    Threads that met the shape together would each compile it. Known shapes take no lock.
    """

    def __init__(self, jitted: Callable[..., Any]) -> None:
        self._jitted, self._lock = jitted, threading.Lock()
        self._known: set[tuple[int, ...]] = set()

    def __call__(self, *arguments: Any) -> Any:
        """Calls the function. The batch is its last argument."""
        shape = arguments[-1].shape
        if shape not in self._known:
            with self._lock:
                if shape not in self._known:
                    result = self._jitted(*arguments)
                    self._known.add(shape)
                    return result
        return self._jitted(*arguments)
