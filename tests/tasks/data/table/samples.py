"""Small tables, and ways to see how they were read."""

import csv
import dataclasses
import datetime
import types
from pathlib import Path

import jax
import numpy as np
from helpers import untrained

from dnc.tasks import Table

DAYS = [datetime.date(2021, 1, 1) + datetime.timedelta(n) for n in range(60)]
SALES = np.round(1200 + np.random.default_rng(0).normal(0, 9, 60), 2)
SKIES = ["sunny", "light rain", "fog"] * 20


def write(name="table.csv", separator=",", **columns):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, delimiter=separator, lineterminator="\n").writerows([columns, *rows])
    return name


def table(data="table.csv", **settings):
    return Table(data=data, **dict(target="sales", window=4) | settings)


def held_out(task, split="test"):
    (batch,) = task.held_out(split)
    return batch


def values(task, batch):
    """Returns the targets that count, in the file's units."""
    given = [task.as_given(batch, row, batch.targets[row]) for row in range(len(batch.mask))]
    return np.array(given)[batch.mask > 0].ravel()


def persistent(task):
    """Returns a run whose model outputs 0, and so repeats the last value."""
    run = untrained(task)
    return dataclasses.replace(run, params=jax.tree.map(np.zeros_like, run.params))


def spelt(spelling):
    return dict(date=[day.strftime(spelling) for day in DAYS])


def in_german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def changed(cells, place, cell):
    return [*cells[:place], cell, *cells[place + 1 :]]


def forecasts(task):
    """Returns the columns of `dnc.predict` for a task's own file, with no model to compile."""
    model = types.SimpleNamespace(outputs=lambda inputs, _: 0 * inputs[..., :1])
    return task.predict(model, task.data)
