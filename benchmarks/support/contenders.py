"""The gradients that are timed, each one forward and backward pass over a batch.

Imports are inside the functions, because the Python that runs pytorch-dnc may have no JAX.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

NAMES = {"yardstick": "Yardstick", "jax": "JAX path", "fused": "Kernel", "torch": "pytorch-dnc"}
# Further contenders: models with one changed equation.
VARIANTS = "allocation", "retention"
# A name may also be a model with options, as in "sdnc full jax", or "torch" with one: "torch sam".
MODELS = "dnc", "ntm", "sam", "sdnc", "lstm"
BUILDS = "avx512", "avx2", "portable"  # options that choose the kernel's build
Call = Callable[[], object]


def config_of(size: Any, kind: Any = None) -> Any:
    """Returns a DNC, or a model of another kind, with one of the yardstick's sizes."""
    import dnc

    memory = dict(memory_size=size.slots, word_size=size.word, num_read_heads=size.reads)
    return (kind or dnc.DNCConfig)(
        input_size=size.inputs,
        output_size=size.outputs,
        hidden_size=size.hidden,
        **({} if kind is dnc.LSTMConfig else memory),
    )


def variant(stage: str) -> Any:
    """Returns a DNC's class, with a softmax for its allocation or with weaker free gates."""
    import jax

    import dnc

    class SoftAllocation(dnc.DNCConfig):
        def allocation(self, usage: jax.Array) -> jax.Array:
            return jax.nn.softmax(-10 * usage)

    class SlowFreeing(dnc.DNCConfig):
        def retention(self, free_gates: jax.Array, read_weights: jax.Array) -> jax.Array:
            return super().retention(0.9 * free_gates, read_weights)

    return {"allocation": SoftAllocation, "retention": SlowFreeing}[stage]


def full_state(config: Any, params: Any, batch: int) -> Any:
    """Returns a sparse model's state with a different random word in every slot."""
    import jax

    import dnc

    state = dnc.initial_state(config, params, batch_size=batch)
    words = jax.random.uniform(jax.random.key(1), state.memory.shape, minval=-1)
    return dataclasses.replace(state, memory=words)


def jax_program(name: str, sizes: dict[str, int]) -> tuple[Any, Any]:
    """Returns a gradient that is lowered but not compiled, and its arguments."""
    import jax
    import numpy as np
    import optax

    import dnc
    from support import yardstick

    size = yardstick.Size(**sizes)
    model, *options = name.split()
    if model in MODELS:
        config = config_of(size, getattr(dnc, f"{model.upper()}Config"))
        kernel = "jax" if "jax" in options else "fused"
    else:
        config = config_of(size, variant(name) if name in VARIANTS else None)
        kernel = "auto" if name in VARIANTS else name

    def loss(params: Any, inputs: jax.Array, targets: jax.Array, state: Any) -> jax.Array:
        if name == "yardstick":  # as in its `gradient_call`, which does not show its memory
            logits = jax.vmap(lambda xs: yardstick._unroll(size, params, xs))(inputs)
        elif state:
            _, logits = dnc.apply_with_state(config, params, inputs, state=state, kernel=kernel)
        else:
            logits = dnc.apply(config, params, inputs, kernel=kernel)
        return optax.sigmoid_binary_cross_entropy(logits, targets).sum()

    def init() -> Any:
        return yardstick._init(size) if name == "yardstick" else dnc.init(config, jax.random.key(0))

    # NumPy draws the weights, because compiling JAX's generator takes longer than the timing.
    def draw(leaf: Any) -> np.ndarray:
        values = rng.standard_normal(leaf.shape, np.float32)
        return values / len(values) ** 0.5 * (leaf.ndim - 1)

    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (size.batch, size.time, size.inputs)).astype(np.float32)
    params = jax.tree.map(draw, jax.eval_shape(init))
    state = (
        jax.jit(full_state, static_argnums=(0, 2))(config, params, size.batch)
        if "full" in options
        else None
    )
    arguments = jax.device_put((params, bits, bits[..., : size.outputs], state))
    jax.block_until_ready(arguments)
    return jax.jit(jax.grad(loss)).lower(*arguments), arguments


def jax_call(name: str, sizes: dict[str, int]) -> tuple[Call, int]:
    """Returns a compiled call that has not run yet, and the bytes of XLA's temporary buffers."""
    import jax

    lowered, arguments = jax_program(name, sizes)
    compiled = lowered.compile()
    temporary = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
    return lambda: jax.block_until_ready(compiled(*arguments)), temporary


def torch_call(name: str, sizes: dict[str, int]) -> tuple[Call, int]:
    """Returns the same pass through PyPI's `dnc`, which must be what `import dnc` finds.

    For its sparse models, that is the forward pass alone.
    """
    import importlib

    import torch

    torch.set_num_threads(1)
    kind = name.partition(" ")[2].upper() or "DNC"
    model = getattr(importlib.import_module("dnc"), kind)(
        input_size=sizes["inputs"],
        hidden_size=sizes["hidden"],
        num_hidden_layers=1,
        nr_cells=sizes["slots"],
        cell_size=sizes["word"],
        read_heads=sizes["reads"],
        **({} if kind == "DNC" else {"sparse_reads": 4}),
    )
    inputs = torch.randint(2, (sizes["batch"], sizes["time"], sizes["inputs"])).float()

    def call() -> None:
        model.zero_grad()
        with contextlib.redirect_stdout(None):  # its sparse models print on each call
            logits, _ = model(inputs, (None, None, None), reset_experience=True)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, inputs, reduction="sum")
        if kind == "DNC":  # the sparse models change a saved tensor in place, which PyTorch refuses
            loss.backward()

    return call, 0
