"""The gradients that are timed, each one forward and backward pass over a batch."""

from collections.abc import Callable
from typing import Any

NAMES = {"yardstick": "Yardstick", "jax": "JAX path", "fused": "Kernel", "torch": "pytorch-dnc"}
# Further contenders: each build of the kernel by its name, and models with one changed equation.
BUILDS = "avx512", "avx2", "portable"
VARIANTS = "allocation", "retention"
Call = Callable[[], object]


def config_of(size: Any, kind: Any = None) -> Any:
    """Returns a DNC, or a model of another kind, with one of the yardstick's sizes."""
    import dnc

    return (kind or dnc.DNCConfig)(
        input_size=size.inputs,
        output_size=size.outputs,
        hidden_size=size.hidden,
        memory_size=size.slots,
        word_size=size.word,
        num_read_heads=size.reads,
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


def jax_call(name: str, sizes: dict[str, int]) -> tuple[Call, int]:
    """Returns a compiled call that has not run yet, and the bytes of XLA's temporary buffers."""
    import jax
    import numpy as np
    import optax
    import yardstick

    import dnc

    size = yardstick.Size(**sizes)
    config = config_of(size, variant(name) if name in VARIANTS else None)
    kernel = "auto" if name in VARIANTS else "fused" if name in BUILDS else name

    def loss(params: Any, inputs: jax.Array, targets: jax.Array) -> jax.Array:
        if name == "yardstick":  # as in its `gradient_call`, which does not show its memory
            logits = jax.vmap(lambda xs: yardstick._unroll(size, params, xs))(inputs)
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
    arguments = jax.device_put((params, bits, bits[..., : size.outputs]))
    compiled = jax.jit(jax.grad(loss)).lower(*arguments).compile()
    temporary = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
    return lambda: jax.block_until_ready(compiled(*arguments)), temporary


def torch_call(sizes: dict[str, int]) -> tuple[Call, int]:
    """Returns the same pass through PyPI's `dnc`, which must be what `import dnc` finds."""
    import importlib

    import torch

    torch.set_num_threads(1)
    model = importlib.import_module("dnc").DNC(
        input_size=sizes["inputs"],
        hidden_size=sizes["hidden"],
        num_hidden_layers=1,
        nr_cells=sizes["slots"],
        cell_size=sizes["word"],
        read_heads=sizes["reads"],
    )
    inputs = torch.randint(2, (sizes["batch"], sizes["time"], sizes["inputs"])).float()

    def call() -> None:
        model.zero_grad()
        logits, _ = model(inputs, (None, None, None), reset_experience=True)
        torch.nn.functional.binary_cross_entropy_with_logits(
            logits, inputs, reduction="sum"
        ).backward()

    return call, 0
