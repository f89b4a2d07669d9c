"""What a model can score on the Chomsky-hierarchy suite without reading the question.

    python benchmarks/chance.py

Answers are not uniformly distributed, so this is not always one over the number of symbols.
"""

import collections
import functools
import statistics
from typing import Any

import numpy as np
from support import common

import dnc
from dnc._cli.compare import SUITE

TRAINED, LONGER = (1, 40), (41, 500)
_QUESTIONS = common.sized(50_000, tiny=20)


@functools.cache
def of(name: str, lengths: tuple[int, int]) -> float:
    """Returns the score of the best constant answer, to a whole percent.

    That is one string, cut to each answer's length. It is chosen and scored on separate questions.
    """
    task, rng = dnc.tasks.TASKS[name](), np.random.default_rng(0)

    def answers() -> list[str]:
        drawn = rng.integers(max(lengths[0], task.shortest), lengths[1] + 1, _QUESTIONS)
        return [task.example(rng, length)[1] for length in drawn.tolist()]

    weights: dict[int, Any] = collections.defaultdict(collections.Counter)
    for answer in answers():
        for place, symbol in enumerate(answer):
            weights[place][symbol] += 1 / len(answer)
    best = [max(symbols, key=symbols.__getitem__) for symbols in weights.values()]
    shares = (sum(map(str.__eq__, answer, best)) / len(answer) for answer in answers())
    return round(statistics.fmean(shares), 2)


def shown(name: str, lengths: tuple[int, int]) -> str:
    """Returns a table's cell."""
    return f"{100 * of(name, lengths):.0f}"


if __name__ == "__main__":
    rows = ([name, shown(name, TRAINED), shown(name, LONGER)] for name in SUITE)
    print(common.table(["Task", "Lengths 1 to 40", "41 to 500"], rows))
