"""`jax.jit` whose executables outlive the function, so that a later run need not compile again.

Each run builds new closures, and JAX's own cache is keyed on their identity. This one is keyed on
what they trace to, so an edit of a model or of a loss can never meet an old executable.
"""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.extend import core

from dnc._runtime import jit

Announce = Callable[..., None]
_PROGRAMS_KEPT = 48  # a run has up to about twenty, with those that score it


@functools.lru_cache(_PROGRAMS_KEPT)
def _place(key: Hashable) -> dict[str, Any]:
    """Returns where the latest jitted function with this key is kept."""
    return {}


def _jit_of_trace(
    function: Callable[..., Any], arguments: Any, options: dict[str, Any]
) -> tuple[Hashable, Any]:
    """Returns a key, and the function's trace as a jitted function, which holds no closure."""
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    given: Any = jax.tree.structure(arguments)
    returned: Any = jax.tree.structure(results)
    flat = core.jaxpr_as_fun(jaxpr)

    def shared(*arguments: Any) -> Any:
        return returned.unflatten(flat(*given.flatten_up_to(arguments)))

    values, names = jax.tree.flatten(options)
    key = *jit.key_of(jaxpr), *jaxpr.in_avals, given, returned, names, *values
    return key, jax.jit(shared, **options)


def _lower_alike(one: Any, other: Any, arguments: Any) -> bool:
    """Tells whether XLA would be given the same program for two jitted functions, as of now.

    A digest cannot settle that. It leaves out the kernel's build, and an earlier trace may hold a
    NumPy array that has been changed since.
    """
    return one.lower(*arguments).as_text() == other.lower(*arguments).as_text()


class SharedJit:
    """Compiles a function for each shape of its last argument. The others must keep their types.

    Threads that met a new shape together would each compile it, so the first call takes a lock.

    Args:
        function: Of pytrees of arrays.
        announce: Is given the shape, before anything is compiled for it.
        options: Those of `jax.jit`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        announce: Announce = lambda shape: None,
        **options: Any,
    ) -> None:
        self._function, self._announce, self._options = function, announce, options
        self._traced: dict[tuple[int, ...], Any] = {}
        self._called: set[tuple[int, ...]] = set()
        self._lock = threading.Lock()

    def _jitted(self, arguments: tuple[Any, ...]) -> Any:
        # A debugger must meet the function's own code.
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return jax.jit(self._function, **self._options)
        if (shape := arguments[-1].shape) not in self._traced:
            key, jitted = _jit_of_trace(self._function, arguments, self._options)
            earlier = _place(key).get("jitted")
            if earlier and _lower_alike(earlier, jitted, arguments):
                jitted = earlier
            else:
                self._announce(shape)
            self._traced[shape] = _place(key)["jitted"] = jitted
        return self._traced[shape]

    def trace(self, *arguments: Any) -> jax.stages.Traced:
        """Returns the program that a call runs, as `jax.jit`'s method of this name does."""
        with self._lock:
            return self._jitted(arguments).trace(*arguments)

    def __call__(self, *arguments: Any) -> Any:
        if (shape := arguments[-1].shape) not in self._called:
            with self._lock:
                if shape not in self._called:
                    result = self._jitted(arguments)(*arguments)
                    self._called.add(shape)
                    return result
        return self._jitted(arguments)(*arguments)
