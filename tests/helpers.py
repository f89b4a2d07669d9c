import csv
import dataclasses
import json
from pathlib import Path

import jax
import numpy as np

import dnc
from dnc import _models
from dnc._models.memory import sparse
from dnc._runtime import shapes
from dnc._util import trees
from dnc.tasks import Batch

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
SHIPPED = ROOT / "notebooks" / "checkpoints"
GRAPHS = ROOT / "notebooks" / "graphs"

SIZES = dict(input_size=3, output_size=2, hidden_size=5)
MEMORY = dict(**SIZES, memory_size=6, word_size=4, num_read_heads=2)
REPAIRS = dict(masked_lookup=True, deallocation=True, link_sharpening=True, layer_norm=True)
MODELS = {
    "dnc": dnc.DNCConfig(**MEMORY),
    "dnc-repaired": dnc.DNCConfig(**MEMORY, **REPAIRS, num_write_heads=2, num_layers=2),
    "dnc-bare": dnc.DNCConfig(**MEMORY, temporal_links=False, controller="feedforward"),
    "ntm": dnc.NTMConfig(**MEMORY, num_write_heads=2),
    "lstm": dnc.LSTMConfig(**SIZES, num_layers=2),
    "sam": dnc.SAMConfig(**MEMORY, num_neighbours=3),
    "sdnc": dnc.SDNCConfig(**MEMORY, num_neighbours=3, num_links=2),
}
# With these, every other model of the registry, so that a new one is tested too.
EVERY_MODEL = MODELS | {
    name: kind(input_size=3, output_size=2, hidden_size=8)
    for name, kind in _models.MODELS.items()
    if name not in MODELS
}

TINY_TASK = dnc.tasks.Copy(num_bits=2, min_length=2, max_length=3)
TINY_LSTM = dnc.LSTMConfig(input_size=3, output_size=2, hidden_size=8)
TINY_FLAGS = ["--hidden_size=8", "--model=lstm", "--device=cpu"]


class Echo:
    """A user's task: output the input. `spoil` may change each batch in place."""

    input_size, output_size = 3, 2

    def __init__(self, spoil=lambda batch, rng: None):
        self.spoil = spoil

    def sample(self, rng, batch_size):
        inputs = rng.integers(0, 2, (batch_size, 4, 3)).astype(float)
        batch = Batch(inputs, inputs[..., :2].copy(), np.tile([1, 0, 1, 1], (batch_size, 1)))
        self.spoil(batch, rng)
        return batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Linear(dnc.ModelConfig):
    """A user's model."""

    scale: tuple[float, ...] = (0.1,)

    def init(self, key):
        return {
            "w": self.scale[0] * jax.random.normal(key, (self.input_size + 1, self.output_size))
        }

    def initial_state(self, params):
        return ()

    def step(self, params, state, x, key):
        return state, x @ params["w"][1:] + params["w"][0], {}


def random_params(config, seed=0, dtype=np.float32, scale=1.0):
    """Unlike `dnc.init`, this compiles nothing and leaves no bias at zero."""
    rng = np.random.default_rng(seed)

    def draw(leaf):
        spread = leaf.shape[0] ** -0.5 if leaf.ndim == 2 else 0.5
        return (scale * spread * rng.normal(size=leaf.shape)).astype(dtype)

    return jax.tree.map(draw, shapes.of_params(config))


def random_state(config, size, seed=3, dtype=np.float32):
    """A batch of states with no two usages alike, and with cells past a small clip value."""
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        name, values = getattr(path[-1], "name", ""), rng.uniform(0.05, 0.95, (size, *leaf.shape))
        if name == "slots":  # distinct ones, of which one may be unused
            slots = np.argsort(rng.random((*values.shape[:-1], config.memory_size + 1))) - 1
            unused = np.full(values.shape, -1)
            return np.concatenate([slots, unused], -1)[..., : leaf.shape[-1]].astype(np.int32)
        if name == "idle_steps":
            return (9 * values).astype(np.int32)
        if name.endswith("weights") or name in ("link", "precedence", "values"):
            values /= leaf.shape[-1]
        elif name != "usage":
            values = 2 * values - 1
        return values.astype(dtype)

    def without_unused(node):
        return sparse.only(node, node.slots >= 0) if is_sparse(node) else node

    state = jax.tree.map_with_path(draw, shapes.of_state(config))
    return jax.tree.map(without_unused, state, is_leaf=is_sparse)


def is_sparse(node):
    return isinstance(node, dnc.SparseWeights)


def reals(tree):
    """Returns a pytree without its integers, and without their gradients."""
    return jax.tree.map(lambda leaf: leaf if leaf.dtype.kind == "f" else None, tree)


def normal(*shape, seed=1, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_close(actual, expected, tolerance):
    """Compares pytrees, leaf by leaf, relative to each expected leaf's largest value."""
    have, need = trees.named_leaves(actual), trees.named_leaves(expected)
    assert have.keys() == need.keys()
    for name, leaf in need.items():
        leaf = np.asarray(leaf)
        assert np.isfinite(leaf).all(), name
        bound = tolerance * np.abs(leaf).max(initial=0)
        np.testing.assert_allclose(have[name], leaf, rtol=0, atol=bound, err_msg=name)


def assert_same(actual, expected):
    assert_close(actual, expected, 0)


def short(steps, **settings):
    defaults = dict(
        num_training_iterations=steps, report_interval=10, early_stop=False, device="cpu"
    )
    return dnc.TrainConfig(**defaults | settings)


def logged(folder):
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def write_graph(rows):
    with Path("graph.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("source", "edge", "target"), *rows])
    return "graph.csv"


def untrained(task):
    """Returns a run of a small model that fits a task."""
    config = dnc.LSTMConfig(input_size=task.input_size, output_size=task.output_size, hidden_size=4)
    return dnc.Run(config=config, params=random_params(config), task=task, train_config=short(0))
