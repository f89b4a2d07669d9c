"""Checks a GPU: agreement with the CPU, a training run, and speed. It exits with 1 on a failure.

    python benchmarks/gpu.py

`--device=cpu --batches=2,4` rehearses it on a machine that has no GPU.
"""

import sys
import time
from collections.abc import Sequence
from typing import Any

import common
import contenders
import jax
import numpy as np
import yardstick
from absl import app, flags

import dnc
from dnc._checks import UserError
from dnc._scoring import devices

_DEVICE = flags.DEFINE_string("device", "gpu", "The device to check: gpu, gpu:N or cpu.")
_BATCHES = flags.DEFINE_list("batches", ["16", "256", "2048"], "The batch sizes to time.")
_TOLERANCE = 1e-3
_SECONDS_A_TIMING = 2
_MOST_TRAINING_SECONDS = 120
_MODELS = {
    "DNC": dnc.DNCConfig(),
    "DNC, all repairs": dnc.DNCConfig(
        masked_lookup=True,
        deallocation=True,
        link_sharpening=True,
        layer_norm=True,
        num_write_heads=2,
    ),
    "NTM": dnc.NTMConfig(),
    "LSTM": dnc.LSTMConfig(),
}


def disagreement(config: dnc.ModelConfig, device: jax.Device, cpu: jax.Device) -> list[float]:
    """Returns the largest relative differences from the CPU, in the outputs and in any gradient."""
    inputs = np.random.default_rng(0).normal(size=(8, 12, config.input_size)).astype(np.float32)
    with jax.default_device(cpu):
        params = jax.tree.map(np.asarray, dnc.init(config, jax.random.key(0)))

    def results(place: jax.Device, kernel: str) -> Any:
        def loss(params: Any) -> tuple[jax.Array, jax.Array]:
            outputs = dnc.apply(config, params, inputs, kernel=kernel)
            return (outputs**2).sum(), outputs

        with jax.default_device(place):
            return jax.tree.map(np.asarray, jax.jit(jax.grad(loss, has_aux=True))(params))

    pair = results(device, "jax"), results(cpu, "auto")
    gradients, outputs = jax.tree.map(lambda a, b: abs(a - b).max() / abs(b).max(), *pair)
    return [outputs, np.max(jax.tree.leaves(gradients))]


def rate(name: str, batch: int, device: jax.Device) -> float:
    """Returns sequences a second through a gradient at the copy size, or NaN if it cannot fit."""
    try:
        with jax.default_device(device):
            call, _ = contenders.jax_call(
                name, yardstick.SIZES["copy"]._replace(batch=batch)._asdict()
            )
            call()
            start, calls = time.perf_counter(), 0
            while (seconds := time.perf_counter() - start) < _SECONDS_A_TIMING:
                call()
                calls += 1
    except (jax.errors.JaxRuntimeError, UserError) as error:
        print(f"{contenders.NAMES[name]} at batch {batch}: {str(error).splitlines()[0]}")
        return float("nan")
    return batch * calls / seconds


def main(_: Sequence[str]) -> None:
    """Prints the three checks as Markdown."""
    try:
        device, cpu = devices.find(_DEVICE.value)[0], devices.find("cpu")[0]
    except UserError as error:
        sys.exit(getattr(error, "for_flags", str(error)))
    print(f"{device.device_kind}, beside {common.machine()}\n")

    differences = {name: disagreement(config, device, cpu) for name, config in _MODELS.items()}
    rows = [[name, *(f"{d:.0e}" for d in pair)] for name, pair in differences.items()]
    print(common.table(["Difference from the CPU", "Outputs", "Gradients"], rows), flush=True)

    run = dnc.train(
        *dnc.recipe(device=_DEVICE.value, max_seconds=_MOST_TRAINING_SECONDS), quiet=True
    )
    print(
        f"\nRepeat copy: {run.outcome} at step {run.step}, after {run.seconds:.0f} s.\n", flush=True
    )

    rows = []
    for batch in map(int, _BATCHES.value):
        rates = (
            rate("yardstick", batch, device),
            rate("jax", batch, device),
            rate("fused", batch, cpu),
        )
        rows.append([str(batch), *(f"{r:,.0f}" for r in rates), f"{rates[1] / rates[0]:.2f}x"])
    header = "Batch", "Yardstick", "JAX path", "CPU kernel, all cores", "JAX path over yardstick"
    print("Sequences a second:\n\n" + common.table(header, rows))
    if run.outcome != "solved" or not np.max(list(differences.values())) < _TOLERANCE:
        sys.exit(f"Failed: the run must be solved, and every difference under {_TOLERANCE}.")


if __name__ == "__main__":
    app.run(main)
