"""The kernel as a JAX function that is right under every transformation.

The kernel has the outputs and their reverse-mode gradient, on a CPU. What else is asked of a
function is known only after it is traced: forward mode, a second derivative, another platform or
an export. So each of four primitives carries the model's JAX definition, and takes that for
whatever the kernel lacks.

    results   operands -> results
    taped     operands -> results, tape                         when they are differentiated
    tangent   operands, tape, tangents -> the results' tangents  which reverse mode transposes to
    backward  operands, tape, cotangents -> gradients

The tape only saves work: by definition, the last two are functions of the other arguments.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching, mlir

from dnc._kernel import calls, links
from dnc._util import trees

Program = calls.Program | links.Program
Operands = Any  # those of the program
Arrays = Sequence[Any]
Places = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Model:
    """The parameter that the primitives share. Their arguments start with the operands' leaves."""

    program: Program
    definition: Callable[[Operands], list[Array]]
    demanded: bool
    tree: Any

    def __repr__(self) -> str:
        return repr(self.program)

    def split(self, arguments: Arrays) -> tuple[Arrays, Arrays]:
        return arguments[: self.tree.num_leaves], arguments[self.tree.num_leaves :]

    def operands(self, arguments: Arrays) -> Operands:
        return self.tree.unflatten(self.split(arguments)[0])

    def shared(self, arguments: Arrays) -> int:
        """Returns how many leaves come before the first with a batch axis."""
        return self.program.shared(self.operands(arguments))

    def fits(self, arguments: Arrays) -> bool:
        """Tells whether the sizes are known, and there is anything to compute."""
        shape = arguments[self.shared(arguments)].shape
        return not any(jax.export.is_symbolic_dim(size) or size == 0 for size in shape)

    def real_results(self, arguments: Arrays) -> Places:
        """Returns the places of the results that have tangents, which integers do not."""
        types = self.program.result_types(self.operands(arguments))
        return tuple(place for place, each in enumerate(types) if calls.is_real(each))

    def define(self, *leaves: Array) -> list[Array]:
        if self.demanded and leaves[self.shared(leaves)].size != 0:
            raise TypeError(
                "The fused kernel has only outputs and first derivatives in reverse mode, on a CPU "
                'and for known sizes. For anything else, use kernel="auto" or kernel="jax".'
            )
        return self.definition(self.operands(leaves))


def _pick(arrays: Arrays, places: Places) -> list[Any]:
    return [arrays[place] for place in places]


def _put(arrays: Arrays, places: Places, values: Arrays) -> list[Any]:
    chosen = dict(zip(places, values, strict=True))
    return [chosen.get(place, array) for place, array in enumerate(arrays)]


def _only_of(function: Callable[..., Any], arrays: Arrays, places: Places) -> Callable[..., Any]:
    """Returns the function of the arguments in these places, with the others held fixed."""
    return lambda *values: function(*_put(arrays, places, values))


def _nonzero(derivatives: Arrays) -> Places:
    return tuple(
        place
        for place, value in enumerate(derivatives)
        if not isinstance(value, ad.Zero) and value.dtype != jax.dtypes.float0
    )


# What each primitive means. `wanted` are the operands that are differentiated, and `given` are the
# results that have a cotangent.


def _tape_size(arguments: Arrays, model: _Model) -> int:
    return model.program.floats(model.operands(arguments)).tape if model.fits(arguments) else 0


def _define_results(*leaves: Array, model: _Model) -> list[Array]:
    return model.define(*leaves)


def _define_taped(*leaves: Array, model: _Model) -> list[Array]:
    return [*model.define(*leaves), jnp.zeros(_tape_size(leaves, model), jnp.uint32)]


def _define_tangent(*arguments: Array, model: _Model, wanted: Places) -> list[Array]:
    leaves, (_, *tangents) = model.split(arguments)
    changes = jax.jvp(_only_of(model.define, leaves, wanted), _pick(leaves, wanted), tangents)[1]
    return _pick(changes, model.real_results(leaves))


def _define_backward(
    *arguments: Array, model: _Model, wanted: Places, given: Places
) -> list[Array]:
    leaves, (_, *cotangents) = model.split(arguments)
    function = _only_of(lambda *values: _pick(model.define(*values), given), leaves, wanted)
    return list(jax.vjp(function, *_pick(leaves, wanted))[1](cotangents))


# How the kernel computes them.


def _fused_results(*leaves: Array, model: _Model) -> list[Array]:
    return model.program.forward(model.operands(leaves), taped=False)[1]


def _fused_taped(*leaves: Array, model: _Model) -> list[Array]:
    tape, results = model.program.forward(model.operands(leaves), taped=True)
    return [*results, tape]


def _fused_backward(*arguments: Array, model: _Model, wanted: Places, given: Places) -> list[Array]:
    operands, (tape, *cotangents) = model.operands(arguments), model.split(arguments)[1]
    by_place = dict(zip(given, cotangents, strict=True))
    return _pick(model.program.backward(operands, tape, by_place, wanted), wanted)


# The types of their results.


def _like(example: Any, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Any:
    """Returns an array's type that varies over the mesh as the example does."""
    whole = example.sharding.update(spec=jax.sharding.PartitionSpec())
    return example.update(shape=shape, dtype=dtype, weak_type=False, sharding=whole)


def _result_types(*types: Any, model: _Model) -> list[Any]:
    results = model.program.result_types(model.operands(types))
    return [_like(types[0], each.shape, each.dtype) for each in results]


def _tangent_types(*types: Any, model: _Model, **_: Places) -> list[Any]:
    return _pick(_result_types(*types, model=model), model.real_results(types))


def _taped_types(*types: Any, model: _Model) -> list[Any]:
    tape = _like(types[0], (_tape_size(types, model),), jnp.uint32)
    return [*_result_types(*types, model=model), tape]


def _backward_types(*types: Any, wanted: Places, **_: Any) -> list[Any]:
    return [_like(each, each.shape) for each in _pick(types, wanted)]


def _primitive(
    name: str, types: Callable[..., Any], define: Callable[..., Any], fused: Callable[..., Any]
) -> jax.extend.core.Primitive:
    """Returns a primitive that runs the kernel on a CPU, and its definition for all else."""
    primitive = jax.extend.core.Primitive(f"dnc_{name}")
    primitive.multiple_results = True
    primitive.def_abstract_eval(types)

    def evaluate(*arguments: Array, **params: Any) -> list[Array]:
        return (fused if params["model"].fits(arguments) else define)(*arguments, **params)

    def lower_for_cpu(context: Any, *arguments: Any, **params: Any) -> Any:
        # An exported program has to run where this package is not installed.
        exported = context.module_context.lowering_parameters.for_export
        function = define if exported and not params["model"].demanded else evaluate
        return mlir.lower_fun(function)(context, *arguments, **params)

    def differentiate(primals: Arrays, tangents: Arrays, **params: Any) -> Any:
        places = _nonzero(tangents)
        function = _only_of(functools.partial(define, **params), primals, places)
        return jax.jvp(function, _pick(primals, places), _pick(tangents, places))

    primitive.def_impl(evaluate)
    mlir.register_lowering(primitive, mlir.lower_fun(define))
    mlir.register_lowering(primitive, lower_for_cpu, platform="cpu")
    ad.primitive_jvps[primitive] = differentiate
    batching.primitive_batchers[primitive] = functools.partial(_map_in_turn, primitive)
    return primitive


def _map_in_turn(primitive: Any, arguments: Arrays, axes: Arrays, **params: Any) -> Any:
    """The rule for `vmap` that always holds: one call for each index."""
    mapped = tuple(place for place, axis in enumerate(axes) if axis is not None)
    call = _only_of(functools.partial(primitive.bind, **params), arguments, mapped)
    fronts = [jnp.moveaxis(arguments[place], axes[place], 0) for place in mapped]
    results = jax.lax.map(lambda values: call(*values), fronts)
    return results, [0] * len(results)


_results = _primitive("results", _result_types, _define_results, _fused_results)
_taped = _primitive("taped", _taped_types, _define_taped, _fused_taped)
_tangent = _primitive("tangent", _tangent_types, _define_tangent, _define_tangent)
_backward = _primitive("backward", _backward_types, _define_backward, _fused_backward)


def _zero_tangent(value: Array) -> ad.Zero:
    return ad.Zero(jax.typeof(value).to_tangent_aval())


def _differentiate_taped(leaves: Arrays, tangents: Arrays, *, model: _Model) -> Any:
    if _tape_size(leaves, model):
        *results, tape = _taped.bind(*leaves, model=model)
    else:  # or `jax.checkpoint` would make the call again, for an empty tape
        results, tape = _results.bind(*leaves, model=model), jnp.zeros(0, jnp.uint32)
    changes = list(map(_zero_tangent, results))
    if wanted := _nonzero(tangents):
        real = _tangent.bind(*leaves, tape, *_pick(tangents, wanted), model=model, wanted=wanted)
        changes = _put(changes, model.real_results(leaves), real)
    return [*results, tape], [*changes, _zero_tangent(tape)]


def _differentiate_results(leaves: Arrays, tangents: Arrays, *, model: _Model) -> Any:
    results, changes = _differentiate_taped(leaves, tangents, model=model)
    return results[:-1], changes[:-1]


def _transpose_tangent(
    cotangents: Arrays, *arguments: Any, model: _Model, wanted: Places
) -> list[Any]:
    leaves, (tape, *tangents) = model.split(arguments)
    if not (nonzero := _nonzero(cotangents)):
        return [None] * len(arguments)
    known = *leaves, tape, *_pick(cotangents, nonzero)
    given = tuple(_pick(model.real_results(leaves), nonzero))
    gradients = _backward.bind(*known, model=model, wanted=wanted, given=given)
    return [None] * (len(leaves) + 1) + _where_linear(tangents, gradients)


def _transpose_backward(
    d_gradients: Arrays, *arguments: Any, model: _Model, wanted: Places, given: Places
) -> list[Any]:
    leaves, (tape, *cotangents) = model.split(arguments)
    tangents = map(ad.instantiate_zeros, d_gradients)
    real = _tangent.bind(*leaves, tape, *tangents, model=model, wanted=wanted)
    changes = dict(zip(model.real_results(leaves), real, strict=True))
    return [None] * (len(leaves) + 1) + _where_linear(cotangents, [changes[at] for at in given])


def _where_linear(arguments: Arrays, values: Arrays) -> list[Any]:
    pairs = zip(arguments, values, strict=True)
    return [value if ad.is_undefined_primal(argument) else None for argument, value in pairs]


def _map_results(leaves: Arrays, axes: Arrays, *, model: _Model) -> Any:
    """Under `vmap`, batches that share their weights run as one."""
    count = model.shared(leaves)
    if any(axis is not None for axis in axes[:count]):
        return _map_in_turn(_results, leaves, axes, model=model)
    pairs = list(zip(leaves[count:], axes[count:], strict=True))
    size = next(leaf.shape[axis] for leaf, axis in pairs if axis is not None)
    fronts = [batching.bdim_at_front(leaf, axis, size) for leaf, axis in pairs]
    joined = [jax.lax.collapse(front, 0, 2) for front in fronts]
    results = _results.bind(*leaves[:count], *joined, model=model)
    return [x.reshape(*fronts[0].shape[:2], *x.shape[1:]) for x in results], [0] * len(results)


ad.primitive_jvps[_results] = _differentiate_results
ad.primitive_jvps[_taped] = _differentiate_taped
ad.primitive_transposes[_tangent] = _transpose_tangent
ad.primitive_transposes[_backward] = _transpose_backward
batching.primitive_batchers[_results] = _map_results


def run(
    program: Program,
    definition: Callable[[Operands], list[Array]],
    demanded: bool,
    operands: Operands,
) -> list[Array]:
    """Returns a program's results.

    Args:
        program: A model or one stage of it, for the kernel.
        definition: The same function in plain JAX.
        demanded: Raise an error, where the definition would take over.
        operands: The arrays.
    """
    leaves, tree = jax.tree.flatten(trees.vary_together(operands))
    return _results.bind(*leaves, model=_Model(program, definition, demanded, tree))


def calls_in(jaxpr: Any) -> Iterator[tuple[Program, Operands]]:
    """Yields each call of the kernel in a traced function, with the types of its operands."""
    for equation in jaxpr.eqns:
        if equation.primitive is _results:
            model = equation.params["model"]
            yield model.program, model.operands([variable.aval for variable in equation.invars])
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from calls_in(inner)


def scratch_bytes(equation: Any) -> int:
    """Returns the memory that an equation of a traced function takes out of XLA's sight."""
    if equation.primitive not in (_results, _taped, _backward):
        return 0
    model, types = equation.params["model"], [variable.aval for variable in equation.invars]
    floats = model.program.floats(model.operands(model.split(types)[0]))
    for_outputs = equation.primitive is _results
    return 4 * (floats.outputs_scratch if for_outputs else floats.gradient_scratch)
