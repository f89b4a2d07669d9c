"""What two libraries' approximate indexes cost for each step of a full sparse memory.

This leaves out all that would slow an index further: calling it from a compiled step, and its
decay as rows are overwritten. It needs faiss-cpu and hnswlib.
"""

import importlib
import importlib.metadata
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from support import common, yardstick

_QUERIES, _WANTED_RECALL = 400, 0.9
_STEPS_WRITTEN, _NEIGHBOURS = common.sized(100, tiny=2), 4


class _Cells:
    """Faiss's IVFFlat: rows are sorted into cells, and a search tries the nearest cells."""

    package, label = "faiss-cpu", "IVFFlat, 4,096 cells"

    def __init__(self, rows: np.ndarray) -> None:
        faiss = importlib.import_module("faiss")
        faiss.omp_set_num_threads(1)
        self._index = faiss.index_factory(rows.shape[1], "IVF4096,Flat", faiss.METRIC_INNER_PRODUCT)
        self._index.train(rows[: 40 * 4096])
        self._index.add(rows)
        self._index.make_direct_map()

    def search(self, keys: np.ndarray, count: int, effort: int) -> np.ndarray:
        self._index.nprobe = effort
        return self._index.search(keys, count)[1]

    def write(self, slots: np.ndarray, rows: np.ndarray) -> None:
        self._index.update_vectors(slots, rows)


class _Graph:
    """Hnswlib: rows are joined to their neighbours, and a search walks that graph."""

    package, label = "hnswlib", "HNSW, M=16, ef_construction=64"

    def __init__(self, rows: np.ndarray) -> None:
        self._index = importlib.import_module("hnswlib").Index("ip", rows.shape[1])
        self._index.init_index(len(rows), M=16, ef_construction=64)
        self._index.set_num_threads(1)
        self._index.add_items(rows)

    def search(self, keys: np.ndarray, count: int, effort: int) -> np.ndarray:
        self._index.set_ef(effort)
        return self._index.knn_query(keys, count)[0]

    def write(self, slots: np.ndarray, rows: np.ndarray) -> None:
        self._index.add_items(rows, slots)


class _BruteForce:
    """An exact search, which stands in for both libraries in the tiny mode."""

    package, label = "numpy", "brute force"

    def __init__(self, rows: np.ndarray) -> None:
        common.skipped("faiss-cpu and hnswlib. An exact search in NumPy stands in for them.")
        self._rows = rows.copy()

    def search(self, keys: np.ndarray, count: int, effort: int) -> np.ndarray:
        return np.argsort(-keys @ self._rows.T)[:, :count]

    def write(self, slots: np.ndarray, rows: np.ndarray) -> None:
        self._rows[slots] = rows


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _costs(kind: Any, size: yardstick.Size, exact_ms: Callable[[], float]) -> dict[str, Any]:
    slots, word, heads, neighbours = size.slots, size.word, size.reads, _NEIGHBOURS
    rng = np.random.default_rng(0)

    def directions(*shape: int) -> np.ndarray:
        drawn = rng.standard_normal((*shape, word), np.float32)
        return drawn / np.linalg.norm(drawn, axis=-1, keepdims=True)

    rows, keys = directions(slots), directions(_QUERIES // heads, heads)
    truth = [np.argpartition(rows @ -key, neighbours)[:neighbours] for key in np.vstack(list(keys))]
    index, build_seconds = _timed(lambda: kind(rows))

    def search_all() -> list[np.ndarray]:
        return [index.search(step, neighbours, effort) for step in keys]

    recall, effort = 0.0, neighbours
    while recall < _WANTED_RECALL:
        effort += effort // 4
        found, seconds = _timed(search_all)
        recall = float(np.mean(list(map(np.isin, truth, np.vstack(found)))))

    changed = 1 + heads * neighbours
    places = rng.choice(slots, (_STEPS_WRITTEN, changed), replace=False)
    words = directions(_STEPS_WRITTEN, changed)
    return dict(
        name=f"{kind.package} {importlib.metadata.version(kind.package)}: {kind.label}",
        effort=effort,
        recall=recall,
        build_seconds=build_seconds,
        search_ms=1e3 * seconds / len(keys),
        write_ms=1e3 * _timed(lambda: list(map(index.write, places, words)))[1] / _STEPS_WRITTEN,
        exact_ms=exact_ms(),
    )


def measure(size: yardstick.Size, exact_ms: Callable[[], float]) -> list[dict[str, Any]]:
    """Returns each index's costs. `exact_ms` times the kernel's step, right after each index's."""
    kinds: list[type] = [_BruteForce] if common.TINY else [_Cells, _Graph]
    return [_costs(kind, size, exact_ms) for kind in kinds]


def table(found: list[dict[str, Any]]) -> str:
    """Returns the table of the indexes."""
    rows = [
        [
            each["name"],
            each["effort"],
            f"{each['recall']:.2f}",
            f"{each['build_seconds']:.0f}",
            *(f"{each[name]:.2f}" for name in ("search_ms", "write_ms", "exact_ms")),
            f"{each['exact_ms'] / (each['search_ms'] + each['write_ms']):.1f}x",
        ]
        for each in found
    ]
    times = "Build, s", "Search, ms", "Write, ms", "Exact step, ms"
    return common.table(["Index", "nprobe or ef", "Recall", *times, "Speed"], rows)
