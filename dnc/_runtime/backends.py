"""The choice between the fused kernel and the JAX path, and the call of either."""

import dataclasses
import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dnc._kernel import calls, library, primitives
from dnc._kernel.cuda import gpu
from dnc._kernel.cuda import program as cuda
from dnc._models import layers, network
from dnc._models.base import ModelConfig, Params, State, cast_state
from dnc._runtime import fused_links, scan, shapes
from dnc._runtime.guard import reference, stock
from dnc._util import checks, trees

# The layers that follow the controller's among the kernel's parameters, if a model has them.
_LAYERS = ("interface", "output", "interface_norm")
_NOT_THE_KERNELS = {
    "bypass_dropout",  # the kernel is given the factors that were drawn
    *("token_embedding_size", "backward_size"),  # these were applied before
    "tie_embedding",  # and this is applied after
    # These are for `init` alone.
    *("forget_gate_offset", "input_gate_offset", "controller_init_scale", "tape_init", "start"),
}
Build = library.Library | gpu.Build


class Backend(NamedTuple):
    """The code that runs a model: a build of the kernel, or else the JAX path, for a reason.

    Attributes:
        build: The kernel, if it runs.
        model: The package's own model that the kernel runs, which a subclass may stand for.
        demanded: Whether falling back later, as for a second derivative, is an error.
        reason: Why the kernel does not run.
        stale: Whether that is a change to the package's sources, which the user may not expect.
        links: The kernel, if the JAX path leaves it the links.
    """

    build: Build | None = None
    model: Any = None
    demanded: bool = False
    reason: str = ""
    stale: bool = False
    links: library.Library | None = None

    def __str__(self) -> str:
        if self.build:
            return f"fused kernel ({self.build.name})"
        return f"JAX path ({self.reason})" + (" with fused links" if self.links else "")

    def warn_if_stale(self, stacklevel: int) -> None:
        """Says that an edit of the core has cost the kernel. Level 1 blames the caller."""
        if self.stale:
            warnings.warn(f"Taking the slower {self}.", stacklevel=stacklevel + 1)


class Request(NamedTuple):
    """All that the choice of a backend depends on, beside the model and the arrays' types.

    Attributes:
        kernel: "auto", "jax" or "fused".
        build: The kernel, or why there is none to be had.
    """

    kernel: str
    build: Build | str


def platform(arrays: Any) -> str:
    """Returns where JAX will put a computation on a pytree, unless it is later told otherwise."""
    default = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    name = default if isinstance(default, str) else default.platform
    if name == "cpu":  # if the arrays are elsewhere after all, the kernel's primitives fall back
        return name
    for array in jax.tree.leaves(arrays):
        if isinstance(array, Array) and not isinstance(array, jax.core.Tracer) and array.committed:
            return next(iter(array.devices())).platform
    return name


def request(kernel: str, platform: str) -> Request:
    """Returns what was asked for, with the build that could serve it."""
    checks.choice("kernel", kernel, ("auto", "jax", "fused"))
    if kernel == "jax":
        return Request(kernel, "as asked")
    if platform not in ("cpu", "gpu", "cuda"):
        return Request(kernel, f"there is no fused kernel for a {platform.upper()}")
    build = library.load() if platform == "cpu" else gpu.load()
    return Request(kernel, f"no fused kernel: {build}" if isinstance(build, str) else build)


def _unfit_arrays(params: Params, inputs: Any) -> str | None:
    """Says why the kernel cannot take these arrays, if it cannot."""
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves(params)]
    if other := {each.dtype.name for each in types if each.dtype != jnp.float32}:
        return f"the fused kernel takes float32, not {min(other)}"
    if any(each.sharding.mesh.explicit_axes for each in (jax.typeof(inputs), *types)):
        return "the fused kernel takes sharded arrays under shard_map only"
    return None


def _for_links(build: Build | None) -> library.Library | None:
    """Returns the build if it has the links as a stage of their own, as only a CPU's does."""
    return build if isinstance(build, library.Library) else None


def _best(config: ModelConfig, request: Request, params: Params, inputs: Any) -> Backend:
    build = request.build
    if isinstance(build, str):
        return Backend(reason=build, stale=build.endswith(library.OUTDATED))
    base, name = stock.base_of(config), type(config).__name__
    on_gpu = isinstance(build, gpu.Build)
    kernel = "the CUDA kernel" if on_gpu else "the fused kernel"
    if base is None or base.name not in (gpu.MODELS if on_gpu else library.MODELS):
        return Backend(reason=f"{kernel} does not have the model {name}")
    if overridden := stock.overridden(config):
        changes = ", ".join(overridden)
        usable = fused_links.can_fuse_links(config) and not _unfit_arrays(params, inputs)
        lacking = f"the fused kernel lacks the model {name}'s own {changes}"
        return Backend(reason=lacking, links=_for_links(build) if usable else None)
    model = config if type(config) is base else stock.twin(config)
    if model is not config and not (
        trees.same_shapes(params, shapes.of_params(model))
        and inputs.shape[-1] == model.step_input_size
    ):
        return Backend(reason=f"the fused kernel lacks the model {name}'s own parameters")
    if reason := _unfit_arrays(params, inputs):
        return Backend(reason=reason)
    for size, limit in (gpu.LIMITS if on_gpu else library.limits(base.name)).items():
        if getattr(model, size, 0) > limit:
            return Backend(reason=f"{kernel} takes a {size} of at most {limit}")
    if change := reference.change_to(base):
        return Backend(reason=f"{change}, and the kernel has the old equations", stale=True)
    for setting in _settings(model).keys() - build.settings:
        if getattr(model, setting) != getattr(base, setting, None):
            return Backend(reason=f"{kernel} has no setting {setting}", stale=True)
    if on_gpu and request.kernel == "auto" and gpu.is_slower(_for_cuda(model)):
        return Backend(reason="the CUDA kernel is slower for a model of this size")
    if isinstance(build, gpu.Build) and isinstance(module := build.module(_for_cuda(model)), str):
        return Backend(reason=module)
    return Backend(build, model)


def choose(config: ModelConfig, request: Request, params: Params, inputs: Any) -> Backend:
    """Returns the backend for a request, or says why a demand for "fused" cannot be met."""
    return settle(request, _best(config, request, params, inputs))


def choose_for_histories(
    config: ModelConfig, request: Request, params: Params, inputs: Any, only_gates: bool
) -> Backend:
    """Returns the backend that records every step. The kernel can give the gates, but no state."""
    best = _best(config, request, params, inputs)
    if only_gates and best.build and config.has_slots and not config.runs_whole_batches:
        return settle(request, best)
    links = _for_links(best.build) if fused_links.can_fuse_links(config) else None
    return settle(request, Backend(reason="the loss reads the history", links=best.links or links))


def settle(request: Request, backend: Backend) -> Backend:
    """Returns the best backend that there is, unless that fails a demand for "fused"."""
    if request.kernel != "fused":
        return backend
    if not backend.build:
        raise checks.SettingError(f"@kernel=fused cannot run: {backend.reason}. Use auto or jax.")
    return backend._replace(demanded=True)


def run(
    backend: Backend, config: ModelConfig, params: Params, batch: scan.Sequences, keep_state: bool
) -> tuple[State, Array]:
    """Returns the final state, if it is to be kept, and the outputs of a checked batch."""
    batch = batch._replace(state=cast_state(config, params, batch.state))
    if backend.build is None:
        if backend.links:
            config = fused_links.with_fused_links(config, backend.links)
        # Packing needs finite slopes, which only a stock model is known to have. It saves launches
        # on a GPU but can slow a CPU, so it is for the models that have a kernel there.
        packs = stock.is_stock(config) and stock.base_of(config).name in library.MODELS
        options = dict(keep_state=keep_state, packs=packs)
        return scan.unroll_batch(config, params, batch, batch.keys(), **options)

    model = backend.model
    config = network.untied(model) if model.tie_embedding else model
    state_types, state_tree = jax.tree.flatten(shapes.of_state(config))
    program = _program(backend.build, config, state_types=tuple(state_types), keep_state=keep_state)
    definition = functools.partial(_definition, config, keep_state)
    operands = _operands(config, params, batch)
    outputs, *state = primitives.run(program, definition, backend.demanded, operands)
    if model.tie_embedding:
        with scan.full_precision():
            outputs = jax.vmap(jax.vmap(lambda y: network.token_scores(model, params, y)))(outputs)
    return jax.tree.unflatten(state_tree, state) if keep_state else None, outputs


def _scan_steps(
    config: ModelConfig,
    params: Params,
    batch: Array,
    state: State | None,
    lengths: Array | None,
    resets: Array | None,
    kernel: str,
    key: Array | None,
) -> tuple[State, Array]:
    """What `ModelConfig.apply_with_state` does unless it is overridden."""
    backend = choose(config, request(kernel, platform((batch, params))), params, batch)
    backend.warn_if_stale(stacklevel=3)
    sequences = scan.Sequences(batch, state, lengths, resets, key)
    return run(backend, config, params, sequences, keep_state=True)


ModelConfig._scan_steps = _scan_steps


def _settings(config: Any) -> dict[str, float]:
    """Returns a model's fields as the kernel takes them, which is as numbers."""
    fields = dataclasses.asdict(config).items()
    settings = {name: value for name, value in fields if name not in _NOT_THE_KERNELS}
    settings["input_size"] = config.step_input_size
    settings["recurrent"] = settings.pop("controller", "lstm") == "lstm"
    settings["clip_value"] = config.clip_value or jnp.inf
    return settings | {"model": library.MODELS.index(config.name)}


def _for_cuda(config: Any) -> dict[str, float]:
    state_size = sum(leaf.size for leaf in jax.tree.leaves(shapes.of_state(config)))
    sizes = {"interface_size": getattr(config, "interface_size", 0), "state_size": state_size}
    return {n: v for n, v in _settings(config).items() if n in gpu.Build.settings} | sizes


def _program(build: Build, config: Any, **results: Any) -> primitives.Program:
    if isinstance(build, gpu.Build):
        return cuda.Program(build=build, settings=_for_cuda(config), **results)
    settings = {n: v for n, v in _settings(config).items() if n in build.settings}
    return calls.Program(build=build, settings=settings, cores=calls.cores(), **results)


def _operands(config: Any, params: Params, batch: scan.Sequences) -> calls.Operands:
    size, time, _ = batch.inputs.shape
    rate = getattr(config, "bypass_dropout", 0)
    keys, dropout = batch.keys() if rate else None, None
    if keys is not None:  # the factors that the JAX path would draw from the same keys
        draw = jax.vmap(lambda key: layers.dropout_scale(key, rate, config.controller_size))
        dropout = jax.vmap(lambda key: draw(scan.step_keys(key, time)))(keys).astype(jnp.float32)
    others = [params[name] for name in _LAYERS if name in params]
    return calls.Operands(
        weights=[(layer["w"], layer["b"]) for layer in (*params["controller"], *others)],
        inputs=batch.inputs,
        state=jax.tree.leaves(batch.state),
        lengths=jnp.full(size, time, jnp.int32) if batch.lengths is None else batch.lengths,
        resets=batch.resets,
        dropout=dropout,
        keys=keys,
    )


def _definition(config: Any, keep_state: bool, operands: calls.Operands) -> list[Array]:
    """Returns what the kernel does for its operands, on the JAX path."""
    if not stock.is_stock(config):
        raise checks.UserError(
            "An equation was replaced after this function was traced with the old one. "
            "Call jax.jit again, on a new function."
        )
    dense = [{"w": w, "b": b} for w, b in operands.weights]
    names = [name for name in _LAYERS if name in shapes.of_params(config)]
    params = dict(zip(names, dense[config.num_layers :], strict=True))
    state_tree = jax.tree.structure(shapes.of_state(config))
    state = jax.tree.unflatten(state_tree, operands.state) if operands.state else None
    final, outputs = scan.unroll_batch(
        config,
        params | {"controller": dense[: config.num_layers]},
        scan.Sequences(operands.inputs, state, operands.lengths, operands.resets),
        operands.keys,
        keep_state=keep_state,
        packs=True,
    )
    return [outputs, *jax.tree.leaves(final)]
