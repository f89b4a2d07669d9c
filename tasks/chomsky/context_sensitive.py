"""The context-sensitive tasks of the Chomsky-hierarchy suite. They need a tape, or counters."""

import math
from collections.abc import Callable

import numpy as np

from dnc.tasks.chomsky.base import BITS, DIGITS, END, FormalTask, random_string


def _arithmetic(
    rng: np.random.Generator, length: int, sign: str, combine: Callable[[list[int]], int]
) -> tuple[str, str]:
    """Returns two numbers above zero around a sign, and the result, all with the low bit first."""
    left, operands = int(rng.integers(1, length - 1)), []
    for size in left, length - 1 - left:
        bits = ""
        while "1" not in bits:
            bits = random_string(rng, BITS, size)
        operands.append(bits)
    result = combine([int(bits[::-1], 2) for bits in operands])
    return sign.join(operands), f"{result:b}"[::-1] + END


class DuplicateString(FormalTask):
    """Bits, answered twice: `011` gives `011011`."""

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        bits = random_string(rng, BITS, length)
        return bits, bits + bits


class MissingDuplicate(FormalTask):
    """Bits written twice, answered by the one that is hidden: `0110?1` gives `1`.

    A `.` at the end fills an odd length.
    """

    symbols = BITS + "?."
    shortest = len("0?")

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        twice = 2 * random_string(rng, BITS, length // 2)
        hidden = int(rng.integers(len(twice)))
        return f"{twice[:hidden]}?{twice[hidden + 1 :]}".ljust(length, "."), twice[hidden]


class OddsFirst(FormalTask):
    """Bits, answered by those at indices 1, 3, ... and then 0, 2, ...: `01011` gives `11001`."""

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        bits = random_string(rng, BITS, length)
        return bits, bits[1::2] + bits[::2]


class BinaryAddition(FormalTask):
    """Two numbers, answered by their sum, all with the low bit first: `11+10` gives `001$`."""

    symbols, answer_symbols = BITS + "+", BITS + END
    shortest = len("1+1")

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        return _arithmetic(rng, length, "+", sum)


class BinaryMultiplication(FormalTask):
    """Two numbers, answered by their product, all with the low bit first: `11*01` gives `011$`."""

    symbols, answer_symbols = BITS + "*", BITS + END
    shortest = len("1*1")

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        return _arithmetic(rng, length, "*", math.prod)


class SquareRoot(FormalTask):
    """A number, answered by its root rounded down, with the high bit first: `01010` gives `011`."""

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        bits = random_string(rng, BITS, length)
        return bits, f"{math.isqrt(int(bits, 2)):b}".zfill(math.ceil(length / 2))


class BucketSort(FormalTask):
    """Digits, answered in rising order: `3041` gives `0134`."""

    symbols, answer_symbols = DIGITS, DIGITS

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        digits = random_string(rng, DIGITS, length)
        return digits, "".join(sorted(digits))
