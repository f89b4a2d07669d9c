"""All that is known of what earlier releases stored. The rest of the package sees today's format.

A stored run must not change when a default does. So the defaults here are frozen: each is the value
that a checkpoint without that field was written under. A new field gets a line, with the value that
does what the code did without it. No line is ever edited.
"""

import base64
import copy
import hashlib
import itertools
import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

FORMAT_VERSION = 2
Settings = dict[str, Any]

_NETWORK: Settings = dict(
    input_size=6,
    output_size=5,
    hidden_size=64,
    num_layers=1,
    clip_value=20.0,
    token_embedding_size=0,
    backward_size=0,
)
_LSTM = _NETWORK | dict(forget_gate_offset=0.0, controller_init_scale=1.0)
_MEMORY = _LSTM | dict(
    controller="lstm", memory_size=16, word_size=16, num_read_heads=4, num_write_heads=1
)
_REGULARISED = _MEMORY | dict(layer_norm=False, bypass_dropout=0.0)
_SPARSE = _REGULARISED | dict(memory_size=1024, num_neighbours=4)
_BLOCKS = _NETWORK | dict(num_layers=2, num_heads=4, tie_embedding=False)
_GRAPH: Settings = dict(graph=None, lessons="quick", loop_share=0.0, rewired_share=0.0)
_GRAPH |= dict.fromkeys(("graph_columns", "undirected", "separator", "encoding"))
_GRAPH |= dict(graph_as_is=False)
_CHOMSKY = (
    *("even_pairs", "modular_arithmetic", "parity", "cycle_navigation", "stack_manipulation"),
    *("reverse_string", "bracketed_arithmetic", "solve_equation", "duplicate_string"),
    *("missing_duplicate", "odds_first", "binary_addition", "binary_multiplication"),
    *("square_root", "bucket_sort"),
)

# By the name of a model or a task, and "train" for the trainer.
DEFAULTS: dict[str, Settings] = {
    "lstm": _LSTM,
    "gru": _NETWORK,
    "dnc": _REGULARISED
    | dict(stop_usage_gradient=False, masked_lookup=False, deallocation=False)
    | dict(link_sharpening=False, temporal_links=True),
    "ntm": _MEMORY | dict(num_read_heads=1, max_shift=1, min_sharpness=1.0, tape_init=False),
    "sam": _SPARSE,
    "sdnc": _SPARSE | dict(num_links=8),
    "transformer": _BLOCKS | dict(memory_size=2048),
    "deltanet": _BLOCKS,
    "copy": dict(num_bits=8, min_length=1, max_length=20, doubling=False),
    "repeat_copy": dict(num_bits=4, min_length=1, max_length=2, min_repeats=1, max_repeats=2),
    "associative_recall": dict(
        num_bits=6, item_length=3, min_items=2, max_items=6, num_queries=1, doubling=False
    ),
    "ngrams": dict(context_bits=5, length=200),
    "priority_sort": dict(num_bits=8, num_vectors=20, num_sorted=16),
    "mqar": dict(
        vocabulary_size=256, min_pairs=1, max_pairs=16, sequence_length=None, random_filler=True
    ),
    **{name: dict(min_length=1, max_length=40) for name in _CHOMSKY},
    "traversal": _GRAPH
    | dict(min_nodes=10, max_nodes=24, min_degree=2, max_degree=6, min_length=1, max_length=8),
    "shortest_path": _GRAPH
    | dict(min_nodes=10, max_nodes=25, min_degree=2, max_degree=6, min_length=2, max_length=5)
    | dict(planning_steps=10, teacher_share=0.8, hint_weight=0.0),
    "inference": _GRAPH
    | dict(min_nodes=12, max_nodes=25, min_degree=2, max_degree=4, min_length=2, max_length=5)
    | dict(planning_steps=10, min_edge_labels=10),
    "babi": dict(data="", babi_tasks="all", task_weights="", vocabulary=(), trained_on=None)
    | dict(split_as_is=False),
    "arrays": dict(data="", target_kind="auto", validation_share=0.1, split_in_order=False)
    | dict.fromkeys(("num_classes", "encoding", "input_kind", "num_tokens", "targets_per"))
    | dict(padding=None, pad_value=None, class_weights=None, split_as_is=False)
    | dict(causal=None, ignore_other_arrays=True),
    "table": dict(data="", target="", window=32, horizon=1, validation_share=0.1, test_share=0.1)
    | dict.fromkeys(("time_column", "group_column", "input_columns", "categorical_columns"))
    | dict.fromkeys(("date_format", "decimal_mark", "missing_value", "test_from"))
    | dict.fromkeys(("separator", "encoding", "quote"))
    | dict(columns=None, trained_on=None, split_as_is=False),
    "text": dict(data="", passage_length=2000, validation_share=0.05, test_share=0.05)
    | dict(vocabulary=(), trained_on=None, split_as_is=False)
    | dict(encoding=None, whole_file=True, drop_unknown=False),
    "train": dict(
        batch_size=16,
        shrink_batch=False,
        batch_tokens=0,
        chunk_length=0,
        num_training_iterations=100_000,
        max_seconds=None,
        early_stop=True,
        target_accuracy=0.999,
        patience=0,
        curriculum=False,
        curriculum_accuracy=0.9,
        curriculum_review=0.0,
        grow_memory=False,
        optimizer="rmsprop",
        learning_rate=None,
        base_learning_rate=None,
        decay_iterations=0,
        stretch_decay=False,
        warmup_iterations=0,
        weight_decay=0.0,
        optimizer_epsilon=1e-8,
        max_grad_norm=10.0,
        seed=0,
        device="auto",
        workers=None,
        most_workers=0,
        oversubscribe=False,
        strategy=None,
        kernel="auto",
        report_interval=100,
        report_sequences=128,
        checkpoint_interval=1000,
        tensorboard=False,
    ),
}
# Format 1 stored these as null, for their defaults, in a user's subclass of one of our models.
_NULL_IN_FORMAT_1 = {
    name: (DEFAULTS["ntm"] | _BLOCKS)[name]
    for name in (
        *("token_embedding_size", "backward_size", "forget_gate_offset", "controller_init_scale"),
        *("min_sharpness", "tape_init", "tie_embedding"),
    )
}


def complete(name: str, settings: Mapping[str, Any]) -> Settings:
    """Returns the stored settings of a model, a task or "train", with those that are absent."""
    return DEFAULTS.get(name, {}) | dict(settings)


def upgrade(metadata: Settings, members: list[str], data: bytes) -> Settings:
    """Returns a checkpoint's metadata in today's format. `members` are the arrays in its `data`."""
    if metadata["format_version"] > 1:
        return metadata
    if (
        "arrays" not in metadata
    ):  # the earliest files list none, but a zip's last record counts them
        count = data.rindex(b"PK\x05\x06") + 10
        if len(members) < int.from_bytes(data[count : count + 2], "little"):
            raise ValueError("some of its arrays are missing")
    model, task = model_of_format_1(metadata["model"]), task_of_format_1(metadata["task"])
    upgraded = {"format_version": FORMAT_VERSION, "model": model, "task": task}
    return {"arrays": members} | metadata | upgraded


def model_of_format_1(value: Any) -> Any:
    """Returns a stored model, or any part of it, with plain values for its options."""
    if isinstance(value, list | tuple):
        return [model_of_format_1(item) for item in value]
    if not isinstance(value, dict):
        return value
    defaults = _NULL_IN_FORMAT_1 if "clip_value" in value else {}  # which each of ours has
    return {n: defaults.get(n) if v is None else model_of_format_1(v) for n, v in value.items()}


def task_of_format_1(task: Settings) -> Settings:
    """Returns a stored task, with today's record of what it was trained on."""
    name, settings = task["name"], complete(task["name"], task.get("settings", {}))
    old = settings.get("trained_on")
    if name == "arrays":
        settings["encoding"] = _encoding(settings)
    elif name in ("traversal", "shortest_path", "inference") and settings["graph"]:
        settings |= dict(undirected=False, graph_as_is=True)
    elif name == "babi" and old:
        settings["trained_on"] = {"format_1": old}
    elif name in ("table", "text") and old:
        cuts = [
            [-math.inf, old[start], old["test_from"], old["checksum"]]
            for start in ("trained_until", "validation_from")
        ]
        settings["trained_on"] = {"cuts": cuts, "format_1": {"marks": False}}
    if name == "table":
        settings |= _table(settings)
    return task | {"settings": settings}


def _table(settings: Settings) -> Settings:
    """Any number but `missing_value` was a measurement, and the only closure was the weekend."""
    marker, columns = settings["missing_value"], copy.deepcopy(settings["columns"])
    if columns:
        # A doubled quote in a cell stayed doubled.
        columns["series"] = {k.replace('""', '"'): v for k, v in columns["series"].items()}
        columns["categories"] = [[t.replace('""', '"') for t in c] for c in columns["categories"]]
        clock = columns["roles"]["clock"]
        clock |= dict(schedule="1", finds_closures=False)
        if clock["unit"] == "weekdays":  # from a Thursday, as 1970 began on one
            clock |= dict(unit="microseconds", step=86_400e6, schedule="1100111")
    return {"missing_value": "nan" if marker is None else f"{marker},nan", "columns": columns}


def _encoding(settings: Settings) -> Settings:
    """The earliest files have no record and no shape of the targets, but the split's settings."""
    encoding: Settings = dict(fillers=[], causal=False, has_rare_answers=False)
    encoding |= settings["encoding"] or {}
    old = {name: settings[name] for name in ("validation_share", "split_in_order")}
    old |= {"source": checksum_of_path(settings["data"]), "checksum": encoding["checksum"]}
    encoding["trained_on"] = {"format_1": old | (encoding.get("trained_on") or {})}
    if encoding.get("target_shape") is None:
        is_label = encoding["target_kind"] == "class"
        encoding["target_shape"] = [] if is_label else [encoding["output_size"]]
    return encoding


def checksum_of_path(path: str) -> int:
    """Returns what every format keeps of a path: enough to know it again, but not to read it."""
    return zlib.crc32(path.encode(errors="backslashreplace"))


class ArrayParts(NamedTuple):
    """Whether each sequence was trained on (0), validated on (1) or neither (2).

    Attributes:
        knows_more: Whether the old record also has sequences that are not among these.
        order: The sequences that were split, in the order in which the run drew from them.
    """

    parts: np.ndarray
    knows_more: bool
    order: list[int]


def parts_of_arrays(
    old: Settings, inputs: np.ndarray, lengths: np.ndarray, has_target: np.ndarray, source: int
) -> ArrayParts | None:
    """Returns what a run of format 1 did with these sequences, or None if that cannot be told.

    That format has how the split was made and checksums of the data. Its later files also have
    32-bit digests of the sequences trained on: the lowest 65,536, if there were more.
    """
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(inputs, np.float32)
    bounds = itertools.pairwise([0, *np.cumsum(lengths).tolist()])
    each = (hashlib.blake2b(values[a:b].data, digest_size=4).digest() for a, b in bounds)
    digests = np.frombuffer(b"".join(each), "<u4")
    seen = np.frombuffer(base64.b64decode(old.get("seen", "")), "<u4")
    is_seen, parts = np.isin(digests, seen), np.full(len(lengths), 2, np.int8)
    if ends := old.get("ends"):
        layout = digests[: ends[-1]].tobytes() + has_target[: ends[-1]].tobytes()
        is_same = zlib.crc32(layout) == old["layout"]
    else:
        ends, is_same = [len(lengths)], zlib.crc32(values.data) == old["checksum"]
    dealt: list[int] = []
    if is_same:
        for start, end in itertools.pairwise((0, *ends)):  # the data was split each time it grew
            order = start + np.flatnonzero(has_target[start:end])
            if not old["split_in_order"]:
                order = np.random.default_rng(0).permutation(order)
            held = min(round(len(order) * old["validation_share"]), len(order) - 1)
            kept = len(order) - max(held, 0 if start else 1)
            parts[order[:kept]], parts[order[kept:]] = 0, 1
            dealt += order.tolist()
    else:
        is_a_version = (source and source == old["source"]) or is_seen.mean() > 0.5
        if is_a_version or not len(seen) or (len(seen) == 65_536 and is_seen.mean() > 0.001):
            return None
    parts[is_seen & ~np.isin(digests, digests[parts == 0])] = 0  # by an earlier run, and no copy
    return ArrayParts(parts, not np.isin(seen, digests).all(), dealt)


def changed_stories(old: Settings, training: Mapping[int, Iterable[str]]) -> list[int]:
    """Returns the tasks of bAbI whose training stories differ from those of a run of format 1."""
    kept = dict(old.get("stories", ()))
    now = {task: zlib.crc32("\n".join(texts).encode()) for task, texts in training.items()}
    return [task for task in now if kept.get(task, now[task]) != now[task]]


def is_comparison_of_format_1(terms: Mapping[str, Any]) -> bool:
    """Tells whether a comparison's terms.json was begun in that format."""
    return "the model's code" in terms


def unstated_in_comparison(
    terms: Mapping[str, Any], upgraded: Settings, defaulted: Iterable[str]
) -> set[str]:
    """Returns the task's settings that cannot be compared with those of a comparison of format 1.

    Its terms.json has the settings as they were given. Some were guessed, and may have to be stated
    today. Others have been `upgraded` to a value that the same request does not give, as where it
    leaves a setting among the `defaulted`.
    """
    if not is_comparison_of_format_1(terms):
        return set()
    given = {name: terms.get(f"the task's {name}") for name in upgraded}
    guessed = {name for name in upgraded if upgraded[name] is None}
    restated = {n for n, v in given.items() if isinstance(v, int | float) and v != upgraded[n]}
    return guessed | restated | {name for name in defaulted if given.get(name) is None}


def comparison_had_other_targets(terms: Mapping[str, Any], targets: Iterable[np.ndarray]) -> bool:
    """Tells whether arrays have other `targets` for training than a comparison of format 1 had.

    That format kept only their mean. Real targets are given as standardised by it.
    """
    old, mean = terms["the task's encoding"], np.concatenate(list(targets)).mean(0, np.float64)
    return not np.allclose(
        mean, 0 if old["target_kind"] == "real" else old["target_shift"], 0, 1e-6
    )
