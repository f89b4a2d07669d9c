"""Gives every optimizer the same tuning on each preset, and writes docs/results/optimizers.md.

    python benchmarks/optimizers.py --data tasks_1-20_v1-2.tar.gz

Trials are kept in --folder, so the command goes on from where it was stopped.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags
from support import common, made_up

import dnc

_DATA = flags.DEFINE_string("data", None, "The bAbI archive.", required=not common.TINY)
_FOLDER = common.folder_flag("optimizers")
_SEED = 100
_OPTIMIZERS = "adam", "muon", "soap"
_LOW, _HIGH = (0.001, 0.003, 0.01), (0.003, 0.01, 0.03)


class Case(NamedTuple):
    """A preset, the sequences that each trial may take, and what is tried."""

    task: str
    model: str
    sequences: int
    rates: tuple[float, ...] = _HIGH
    preset: str = "paper"
    optimizers: tuple[str, ...] = _OPTIMIZERS


_CASES = [
    Case("copy", "dnc", 12_000),
    Case("copy", "ntm", 12_000),
    Case("repeat_copy", "dnc", 48_000),
    Case("repeat_copy", "ntm", 48_000),
    Case("associative_recall", "dnc", 48_000, _LOW),
    Case("associative_recall", "ntm", 48_000),
    Case("priority_sort", "dnc", 16_000),
    Case("priority_sort", "ntm", 16_000),
    Case("ngrams", "dnc", 4_000),
    Case("ngrams", "ntm", 4_000),
    Case("babi", "dnc", 16_000, _LOW, "default"),
    Case("repeat_copy", "dnc", 32_000, (0.007, 0.02, 0.06), "default", ("rmsprop", *_OPTIMIZERS)),
]
_TINY_CASES = [
    Case("babi", "lstm", 64, (0.001,), "default", ("adam",)),
    Case("repeat_copy", "lstm", 64, (0.007,), "default", ("rmsprop", *_OPTIMIZERS)),
]


class Trial(NamedTuple):
    """How one run ended."""

    rate: float
    solved: bool
    sequences: int
    seconds: float
    loss: float

    def rank(self, cost: float) -> tuple[bool, float]:
        """Returns a key that puts solved runs first, by their cost, and the rest by their loss."""
        return not self.solved, cost if self.solved else self.loss


def train(case: Case, optimizer: str, rate: float) -> Trial:
    """Runs one trial, on one core, with a rate that falls over its budget."""
    names = case.task, case.model, case.preset
    settings: dict[str, Any] = {"data": _DATA.value, "babi_tasks": 1} if case.task == "babi" else {}
    updates = case.sequences // dnc.recipe(*names, **settings)[2].batch_size
    settings |= dict(optimizer=optimizer, learning_rate=rate, seed=_SEED, device="cpu", workers=1)
    settings |= dict(num_training_iterations=updates, decay_iterations=updates)
    clock: list[float] = []
    run = dnc.train(
        *dnc.recipe(*names, **settings | common.SHORT),
        quiet=True,
        callbacks=[lambda _: clock.append(time.process_time())],
    )
    # The median time between reports leaves out compilation.
    seconds = float(np.median(np.diff(clock))) * len(clock)
    return Trial(rate, run.outcome == "solved", run.sequences, seconds, run.scores["loss"])


def trial(case: Case, optimizer: str, rate: float) -> Trial:
    """Returns a trial from its file, having run it if it is missing."""
    name = f"{case.task}-{case.model}-{case.preset}-{optimizer}-{rate}"
    found = common.cached(Path(_FOLDER.value, f"{name}.json"), lambda: train(case, optimizer, rate))
    print(name, Trial(*found), flush=True)
    return Trial(*found)


def row(case: Case) -> list[str]:
    """Returns each optimizer's best trial, with the winner in bold."""
    best = {}
    for name in case.optimizers:
        trials = [trial(case, name, rate) for rate in case.rates]
        best[name] = min(trials, key=lambda each: (each.rank(each.sequences), each.seconds))
    winner = min(best.values(), key=lambda each: each.rank(each.seconds))
    cells = dict.fromkeys(("rmsprop", *_OPTIMIZERS), "")
    for name, each in best.items():
        result = f"{each.sequences / 1e3:.1f}k" if each.solved else f"loss {each.loss:.4g}"
        result += f", {each.seconds:.1f} s"
        cells[name] = f"**{result}** ({each.rate})" if each is winner else f"{result} ({each.rate})"
    preset = f"{case.task}, {case.preset}"
    return [preset, case.model.upper(), f"{case.sequences / 1e3:.0f}k", *cells.values()]


def main(_: Sequence[str]) -> None:
    """Runs the trials that are missing, and fills in the page's template."""
    if common.TINY:
        flags.set_default(_DATA, str(made_up.babi(Path(_FOLDER.value))))
    header = "Task, preset", "Model", "Budget", "RMSProp", "Adam", "Muon", "SOAP"
    rows = map(row, common.sized(_CASES, tiny=_TINY_CASES))
    common.write_page("optimizers", table=common.table(header, rows))


if __name__ == "__main__":
    app.run(main)
