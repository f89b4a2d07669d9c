"""The public names and flags. Run this file to record them, after a change that is meant."""

import doctest
import importlib
import inspect

import pytest
from helpers import DATA

from dnc._cli import compare, evaluate, train

SNAPSHOT = DATA / "api.txt"


def parameters(function):
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        if p.name == "parent":  # Linen's own, whose default shows an address
            continue
        where = "keyword" if p.kind == p.KEYWORD_ONLY else place
        yield f"{p.name} ({where})" + ("" if p.default is p.empty else f" = {p.default!r}")


def public():
    """One line for each name, parameter and flag, so that an addition changes no other line."""
    lines = set()
    for module in map(
        importlib.import_module,
        ["dnc", "dnc.addressing", "dnc.losses", "dnc.tasks", "dnc.nnx", "dnc.linen", "dnc.plot"],
    ):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            lines.add(name)
            if callable(value) and name != "dnc.tasks.Task":
                function = value.__init__ if inspect.isclass(value) else value
                lines |= {f"{name}: {parameter}" for parameter in parameters(function)}
    for name, module in ("train.py", train), ("evaluate.py", evaluate), ("compare.py", compare):
        flags = module.make_command().flags
        lines |= {f"{name} --{flag}: {flags[flag].flag_type()}" for flag in flags}
    return lines


def test_the_api_and_the_flags_match_the_snapshot():
    pytest.importorskip("matplotlib")
    recorded = set(SNAPSHOT.read_text().splitlines())
    assert recorded == public(), (
        "record them with `python tests/test_api.py`, and any break in CHANGELOG.md"
    )


@pytest.mark.parametrize(
    "name",
    [
        "dnc",
        "dnc.addressing",
        "dnc.nnx",
        "dnc.linen",
        "dnc._runtime.running",
        "dnc._models.memory.sparse",
        "dnc._recipes.recipes",
        "dnc.losses",
        "dnc.tasks.babi.stories",
        "dnc._evaluation.asking",
    ],
)
def test_docstring_examples(name):
    results = doctest.testmod(importlib.import_module(name))
    assert results.attempted and not results.failed


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(public())))
