"""The regular tasks of the Chomsky-hierarchy suite. They need only finitely many states."""

import itertools

import numpy as np

from dnc.tasks.chomsky.base import BITS, DIGITS, MODULUS, FormalTask, random_string


class EvenPairs(FormalTask):
    """Bits, answered by the count of 01 and 10 among them, modulo 2: `0110` gives `0`."""

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        bits = random_string(rng, BITS, length)
        changes = sum(left != right for left, right in itertools.pairwise(bits))
        return bits, str(changes % 2)


class ModularArithmetic(FormalTask):
    """A sum of products, modulo 5: `1+2*4` gives `4`. An even length is rounded down."""

    symbols, answer_symbols = DIGITS + "+-*", DIGITS

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        operators = "+" + random_string(rng, "+-*", (length - 1) // 2)
        terms = list(zip(operators, random_string(rng, DIGITS, len(operators)), strict=True))
        total = product = 0
        for operator, digit in terms:
            if operator == "*":
                product = product * int(digit) % MODULUS
            else:
                total, product = total + product, int(operator + digit)
        expression = "".join(map("".join, terms)).removeprefix("+")
        return expression, str((total + product) % MODULUS)


class Parity(FormalTask):
    """Bits, answered by their sum modulo 2: `1011` gives `1`."""

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        bits = random_string(rng, BITS, length)
        return bits, str(bits.count("1") % 2)


class CycleNavigation(FormalTask):
    """Moves back, nowhere or forward on a ring of five, answered by the end: `<.<>` gives `4`."""

    symbols, answer_symbols = "<.>", DIGITS

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        moves = random_string(rng, self.symbols, length)
        return moves, str((moves.count(">") - moves.count("<")) % MODULUS)
