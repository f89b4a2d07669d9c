"""Counts the operations that a GPU starts for one time step of a gradient. It needs no GPU.

    pip install -e ".[cuda]" && python benchmarks/launches.py

XLA compiles for a description of an H100, and nothing is run. The count stands in for a time.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax.experimental import topologies
from support import common, contenders, yardstick
from support.sizes import COPY

import dnc

_H100 = """
platform_name: "CUDA"
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  device_memory_size: 84825604096  memory_bandwidth: 3350000000000
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
_SIZE = COPY._replace(batch=common.sized(256, tiny=2))


def _target() -> jax.Device:
    """Returns the device to compile for."""
    if common.TINY:
        return jax.devices("cpu")[0]
    machine = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology="1x1x1")
    return machine.devices[0]


def launches(model: Callable[[Any, jax.Array], jax.Array], params: Any) -> list[int]:
    """Returns the launches in one pass through each loop of a model's gradient."""

    def loss(params: Any, inputs: jax.Array, targets: jax.Array) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(model(params, inputs), targets).sum()

    gpu = jax.sharding.make_single_device_sharding(_target())
    arguments = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=gpu),
        (params, *yardstick.random_batch(_SIZE)),
    )
    program = jax.jit(jax.grad(loss)).lower(*arguments).compile().as_text() or ""
    computations = dict(re.findall(r"^(%\S+) \((.*?)^}", program, re.MULTILINE | re.DOTALL))
    loops = [computations[name] for name in re.findall(r"body=(%[^\s,]+)", program)]
    return [len(re.findall(r" (?:copy|custom-call|fusion|sort)\(", loop)) for loop in loops]


def main() -> None:
    """Prints the counts as Markdown."""
    jax.config.update("jax_platforms", "cpu")
    if common.TINY:
        common.skipped("compiling for an H100, which needs CUDA's plugin. The CPU stands in.")
    config = contenders.config_of(_SIZE)
    plain = jax.vmap(lambda params, xs: yardstick._unroll(_SIZE, params, xs), (None, 0))
    counts = {
        "Yardstick": launches(plain, yardstick._init(_SIZE)),
        "JAX path": launches(
            lambda params, inputs: dnc.apply(config, params, inputs, kernel="jax"),
            dnc.init(config, jax.random.key(0)),
        ),
    }
    rows = ([name, sum(each), " + ".join(map(str, each))] for name, each in counts.items())
    print(common.table(["Code", "Launches a step", "By loop"], rows))


if __name__ == "__main__":
    main()
