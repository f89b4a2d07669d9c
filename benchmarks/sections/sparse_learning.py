"""What SAM and the SDNC learn with their presets, and how far the shipped model's recall goes."""

import dataclasses
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from support import common, runs

import dnc
from dnc import plot

_SEEDS, _SECONDS = common.sized(5, tiny=1), 300
_TASKS = {"copy": "Copy", "associative_recall": "Recall", "babi": "bAbI task 1"}
_TINY_TASKS = {"sam": ["babi"], "sdnc": ["copy"]}
_SHIPPED = common.ROOT / "notebooks" / "checkpoints" / "sam_recall.npz"
# Items in a list -> lists scored. The time for one grows with the square of its length.
_LISTS = common.sized(
    {10: 256, 100: 128, 300: 128, 1000: 128, 3000: 32, 10_000: 8, 30_000: 3}, tiny={10: 1}
)
_QUERIES = 64


def seeds(model: str, folder: Path, babi: str) -> list[dict[str, Any]]:
    """Trains five seeds on each task, and returns how each ended and its test score."""
    found = []
    for task in common.sized(list(_TASKS), tiny=_TINY_TASKS[model]):
        data = {"data": babi, "babi_tasks": 1} if task == "babi" else common.EASY
        flags = common.as_flags(dict(data, task=task, model=model, max_seconds=_SECONDS))
        trained: list[Any] = runs.train_seeds(folder / f"{task}-{model}", _SEEDS, *flags)
        solved = [run for run in trained if run.outcome == "solved"]
        found.append(
            dict(
                task=task,
                model=model,
                sequences=[run.sequences for run in solved],
                seconds=[run.seconds for run in solved],
                tests=[runs.score(run, "test")[run.task.goal] for run in trained],
            )
        )
    return found


def seeds_table(found: list[dict[str, Any]]) -> str:
    """Returns the table of the presets."""
    rows = [
        [
            _TASKS[each["task"]],
            each["model"].upper(),
            f"{len(each['sequences'])} of {len(each['tests'])}",
            f"{statistics.median(each['sequences']):,.0f}" if each["sequences"] else "",
            f"{statistics.median(each['seconds']):.0f}" if each["seconds"] else "",
            common.percentages(each["tests"]),
        ]
        for each in found
    ]
    header = "Task", "Model", "Solved", "Sequences", "Seconds", "Test score, seeds 0 to 4 (%)"
    return common.table(header, sorted(rows, key=lambda row: row[0].lower()))


def _recall(run: Any, items: int, lists: int) -> dict[str, float]:
    """Scores many queries of each list, each starting from the state at the list's end."""
    print("Scoring lists of", items, flush=True)
    task = dataclasses.replace(run.task, min_items=items, max_items=items, num_queries=_QUERIES)
    span = task.item_length + 1
    # More slots than steps change nothing, but each query would have to copy them.
    config = dataclasses.replace(run.config, memory_size=(items + 2) * span)
    rng, answers = np.random.default_rng(items), []
    for _ in range(lists):
        batch, end = task.sample(rng, 1), items * span
        state, _ = dnc.apply_with_state(config, run.params, batch.inputs[:, :end])
        for start in range(end, batch.mask.shape[1], 2 * span):
            steps = np.s_[:, start : start + 2 * span]
            _, outputs = dnc.apply_with_state(config, run.params, batch.inputs[steps], state=state)
            right = (np.asarray(outputs) > 0) == (batch.targets[steps] > 0)
            answers.append(right[batch.mask[steps] > 0].ravel())
    return dict(
        lists=lists,
        queries=len(answers),
        sequence_accuracy=float(np.all(answers, 1).mean()),
        bit_accuracy=float(np.mean(answers)),
    )


def long_recall() -> dict[str, Any]:
    """Returns the shipped model's scores on lists of each length."""
    run: Any = dnc.load(_SHIPPED)
    scores = {items: _recall(run, items, lists) for items, lists in _LISTS.items()}
    return dict(
        scores=scores,
        trained_items=run.task.max_items,
        bits=run.task.num_bits * run.task.item_length,
        training=f"{run.sequences:,} lists in {run.seconds / 60:.0f} minutes",
    )


def single_queries() -> dict[str, Any]:
    """Returns its scores at the longest length of its training, with a list for each query."""
    run: Any = dnc.load(_SHIPPED)
    return runs.score(run, "test", min_items=run.task.max_items)


def _ceiling(items: int, bits: int) -> float:
    """Returns the chance of picking the right one among the items that equal the query."""
    chance, candidates = 2.0**-bits, items - 1
    return (1 - (1 - chance) ** candidates) / (candidates * chance)


def long_table(found: dict[str, Any]) -> str:
    """Returns the table of recall against length."""
    rows = [
        [
            f"{int(items):,}",
            scores["lists"],
            f"{scores['queries']:,}",
            f"{scores['sequence_accuracy']:.1%}",
            f"{_ceiling(int(items), found['bits']):.1%}",
            f"{scores['bit_accuracy']:.2%}",
        ]
        for items, scores in found["scores"].items()
    ]
    table = common.table(
        ["Items", "Lists", "Queries", "Answers right", "Best possible", "Bits right"], rows
    )
    return f"It was trained on {found['training']} of one core.\n\n{table}"


def figure(found: dict[str, Any]) -> Figure:
    """Draws recall against length."""
    sweep = {int(items): scores for items, scores in found["scores"].items()}
    drawing = plot.accuracy_by_length({"SAM": sweep}, found["trained_items"])
    for axes in drawing.axes:
        axes.set_xlabel("Items in the list")
    drawing.axes[1].set_title("Answers right", loc="left", fontsize=10)
    return drawing
