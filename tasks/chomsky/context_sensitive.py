"""The context-sensitive tasks of the Chomsky-hierarchy suite. They need a tape, or counters."""

import math

import numpy as np

from dnc.tasks.chomsky.base import BITS, DIGITS, END, FormalTask, random_string


def _operands(rng: np.random.Generator, length: int) -> list[str]:
    """Returns two binary numbers above zero, which with a sign between them have this length."""

    def above_zero(size: int) -> str:
        bits = ""
        while "1" not in bits:
            bits = random_string(rng, BITS, size)
        return bits

    left = int(rng.integers(1, length - 1))
    return [above_zero(left), above_zero(length - 1 - left)]


def _from_low_bit(bits: str) -> int:
    return int(bits[::-1], 2)


def _to_low_bit(number: int) -> str:
    return f"{number:b}"[::-1]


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
        operands = _operands(rng, length)
        return "+".join(operands), _to_low_bit(sum(map(_from_low_bit, operands))) + END


class BinaryMultiplication(FormalTask):
    """Two numbers, answered by their product, all with the low bit first: `11*01` gives `011$`."""

    symbols, answer_symbols = BITS + "*", BITS + END
    shortest = len("1*1")

    def example(self, rng: np.random.Generator, length: int) -> tuple[str, str]:
        operands = _operands(rng, length)
        return "*".join(operands), _to_low_bit(math.prod(map(_from_low_bit, operands))) + END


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
