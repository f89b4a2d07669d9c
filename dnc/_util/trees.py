"""Small operations on pytrees of arrays."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from dnc._util.checks import UserError

Tree = TypeVar("Tree")


def named_leaves(tree: Any) -> dict[str, Any]:
    """Returns a pytree's leaves under names such as `controller/0/w`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _layout(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [getattr(leaf, "shape", ()) for leaf in leaves]


def same_shapes(tree: Any, expected: Any) -> bool:
    """Tells, quickly, whether a pytree of arrays has the expected structure and shapes."""
    return _layout(tree) == _layout(expected)


def check_shapes(noun: str, tree: Any, expected: Any) -> None:
    """Refuses a pytree whose leaves do not have the expected names and shapes."""
    if same_shapes(tree, expected):
        return
    have, need = (
        {name: np.shape(leaf) for name, leaf in named_leaves(each).items()}
        for each in (tree, expected)
    )
    mismatches = [
        f"{name} to be {need.get(name, 'absent')}, but that is {have.get(name, 'absent')}"
        for name in need | have
        if have.get(name) != need.get(name)
    ]
    if mismatches:
        raise UserError(f"The config does not fit the {noun}: it needs {'; '.join(mismatches)}.")


def arranged_like(tree: Any, expected: Any) -> Any:
    """Returns the leaves in the containers of `expected`, by name: `{0: x}` may become `[x]`."""
    leaves = named_leaves(tree)
    ordered = [leaves[name] for name in named_leaves(expected)]
    return jax.tree.unflatten(jax.tree.structure(expected), ordered)


def is_traced(tree: Any) -> bool:
    """Tells whether any leaf is under a transformation, so that its values cannot be known."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def ravel(tree: Any) -> Any:
    """Returns all leaves as one new float32 vector: NumPy's, unless they are being traced."""
    leaves = jax.tree.leaves(tree)
    library: Any = jnp if is_traced(leaves) else np
    return library.concatenate([library.ravel(leaf) for leaf in leaves], dtype=np.float32)


def unravel(flat: Any, like: Any) -> Any:
    """Returns a pytree of views of a vector. JAX's `ravel_pytree` needs arrays, and copies them."""
    leaves, start = [], 0
    for leaf in jax.tree.leaves(like):
        leaves.append(flat[start : start + leaf.size].reshape(leaf.shape))
        start += leaf.size
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def float_type(tree: Any) -> np.dtype:
    """Returns the floating dtype that a pytree's arrays promote to."""
    return jnp.result_type(float, *jax.tree.leaves(tree))


def converted(tree: Tree, old: Any, new: Any) -> Tree:
    """Returns a pytree in which the arrays of dtype `old` are cast to `new`."""
    return jax.tree.map(lambda x: x.astype(new) if getattr(x, "dtype", None) == old else x, tree)


def repeat(tree: Tree, *sizes: Any) -> Tree:
    """Returns a pytree with new leading axes, along which each leaf repeats."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (*sizes, *jnp.shape(leaf))), tree)


def vary_together(tree: Tree) -> Tree:
    """Under `shard_map`, marks every leaf as varying over the mesh axes that any one varies over.

    A loop's carry must keep its type, and a new state does not vary while its inputs do. The mark
    is also where JAX sums the gradient of a parameter that the devices share.
    """

    def axes(leaf: Any) -> frozenset[str]:
        return jax.typeof(leaf).manual_axis_type.varying

    varying = frozenset().union(*map(axes, jax.tree.leaves(tree)))

    def mark(leaf: Any) -> Any:
        missing = tuple(sorted(varying - axes(leaf)))
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(mark, tree)
