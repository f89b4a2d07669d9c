"""The context-free tasks of the Chomsky-hierarchy suite. They need a stack."""

import operator

import numpy as np

from dnc.tasks.chomsky.base import BITS, DIGITS, END, MODULUS, FormalTask, random_string

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_LEAVES = "{}", "-{}", "({})", "(-{})"  # by their length
_PUSHED = {"a": "0", "b": "1"}


def _expression(rng: np.random.Generator, length: int, operators: str) -> tuple[str, int]:
    """Returns a bracketed expression of exactly this length, and its value modulo 5."""
    if length <= len(_LEAVES):
        leaf, digit = _LEAVES[length - 1], int(rng.integers(MODULUS))
        return leaf.format(digit), (-digit if "-" in leaf else digit) % MODULUS
    inside = length - len("(+)")
    left_length = int(rng.integers(1, inside))
    left, left_value = _expression(rng, left_length, operators)
    right, right_value = _expression(rng, inside - left_length, operators)
    sign = operators[rng.integers(len(operators))]
    return f"({left}{sign}{right})", _OPERATIONS[sign](left_value, right_value) % MODULUS


class StackManipulation(FormalTask):
    """A stack of bits, then actions, answered by the stack from its top: `011^^a` gives `00$`.

    `^` pops, if there is anything to pop, `a` pushes 0, and `b` pushes 1.
    """

    symbols, answer_symbols = BITS + "^ab", BITS + END

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        first = random_string(rng, BITS, int(rng.integers(1, max(length, 2))))
        actions = random_string(rng, "^ab", length - len(first))
        stack = first
        for action in actions:
            stack = stack[:-1] if action == "^" else stack + _PUSHED[action]
        return first + actions, stack[::-1] + END


class ReverseString(FormalTask):
    """Bits, answered backwards: `0011` gives `1100`."""

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        bits = random_string(rng, BITS, length)
        return bits, bits[::-1]


class BracketedArithmetic(FormalTask):
    """An expression with brackets, modulo 5: `((1+2)*-4)` gives `3`."""

    symbols, answer_symbols = DIGITS + "+-*()", DIGITS

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        expression, value = _expression(rng, length, "+-*")
        return expression, str(value)


class SolveEquation(FormalTask):
    """An equation modulo 5, answered by its unknown: `(3-x)=4` gives `4`."""

    symbols, answer_symbols = DIGITS + "+-()x=", DIGITS
    shortest = len("x=0")

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        # With products, there could be several solutions.
        left, value = _expression(rng, length - len("=0"), "+-")
        # As in the paper's code, the unknown is the first digit from a random place onwards.
        start = int(rng.integers(len(left)))
        places = [*range(start, len(left)), *range(start)]
        hidden = next(place for place in places if left[place] in DIGITS)
        return f"{left[:hidden]}x{left[hidden + 1 :]}={value}", left[hidden]
