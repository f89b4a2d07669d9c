"""Training batches: from a task's samples to arrays of a few fixed shapes.

Each shape is compiled once, so sequences are padded to one of a few lengths, the bucket `edges`.
To keep the padding small, sequences are drawn a pool of batches at a time and grouped by length.
"""

import collections
import functools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dnc._models.base import Params
from dnc._objective.packing import PADDING, Packing, round_up
from dnc._recipes.train_config import TrainConfig
from dnc._util.checks import SettingError, UserError
from dnc._util.stacks import Stacks
from dnc.tasks import Batch, _base
from dnc.tasks._adapter import PROBE, TRAINING, Adapted

_MOST_BUCKETS = 5
_TOLERABLE_PADDING = 0.3
_POOL_BATCHES = 32
_POOL_BYTES = 8 * 2**20
# Drawing holds the GIL about as long for any small pool, so Hogwild's workers draw several as one.
_MOST_MERGED_POOLS, _MERGED_POOL_BYTES = 8, 2 * 2**20
_CACHED_VALIDATION_BYTES = 2**20
_SMALLEST_DRAW = 16
_DRAWS_A_POOL = 4  # the surplus of a pool's last draw is thrown away
_FEWEST_SLOTS = 32  # fewer would save less time than their shapes take to compile

# Gives the run's step and its parameters, for a batch that the model must play.
Latest = Callable[[], tuple[int, Params]]
# Gives a packed batch, from its number, the stage of the curriculum and, if it plays, `Latest`.
Stream = Callable[..., np.ndarray]
# The same, with the batches that follow it in its pool.
Blocks = Callable[..., Stacks]


def choose_edges(lengths: np.ndarray) -> list[int]:
    """Returns the fewest padded lengths that keep the padding tolerable."""

    def steps(edges: list[int]) -> int:
        return int(np.take(sorted(edges), np.searchsorted(sorted(edges), lengths)).sum())

    edges = [int(lengths.max())]
    while len(edges) < _MOST_BUCKETS and lengths.sum() < (1 - _TOLERABLE_PADDING) * steps(edges):
        edges.append(min(np.unique(lengths).tolist(), key=lambda edge: steps([*edges, edge])))
    return sorted(edges)


def _probe(task: Adapted, bound: float, draws: int) -> tuple[np.ndarray, Batch]:
    """Checks some samples, the same for every seed. Returns their lengths, and one of them."""
    rng, lengths = np.random.default_rng(PROBE), []
    for _ in range(draws):
        batch = task.sample(rng, _SMALLEST_DRAW)
        _check_values(task, batch, bound)
        lengths.append(_base.lengths_of(batch.mask))
    if not np.any(lengths):
        raise UserError(f"The mask of {task.name} is all zero: nothing is scored.")
    return np.maximum(np.concatenate(lengths), 1), batch


class Feed:
    """Draws the packed batches of a run.

    Args:
        task: The whole task, whose samples set the padded lengths.
        stages: The stages of its curriculum, or only itself.
        train: The settings, with the batch size of one worker.
        bound: The model's largest output.
        extras: As for `Packing`.
        is_hogwild: Whether Hogwild's workers will draw the batches.
        slots: The model's slots.

    Attributes:
        edges: The padded lengths.
        full_time: The padded length that marks a batch as one to run with the full memory, or 0.
            No mark is needed if a batch can be padded to a step for each slot.
        largest: The sequences and the steps of the largest batch among the probed samples.
        longest: The steps of the longest batch that is likely to come.
        mean_rows: The sequences in an average batch.
        chunks: The updates that each batch is cut into along time, or 0 if it is not cut.
        pool: The batches that are drawn together.
        plays: Whether a batch depends on the latest parameters, and so cannot be drawn ahead.
    """

    plays, probe_draws = False, 32

    def __init__(
        self,
        task: Adapted,
        stages: Sequence[Adapted],
        train: TrainConfig,
        bound: float,
        extras: bool,
        is_hogwild: bool = False,
        slots: int = 0,
    ) -> None:
        self.stages = stages
        self._review, self._preview = train.curriculum_review, train.curriculum_preview
        self.batch_size, self.batch_tokens = train.batch_size, train.batch_tokens
        probed, example = _probe(task, bound, self.probe_draws)
        self.packing = Packing(example, task.target_kind, extras)
        self.packing.pack(example, 1)  # refuses an added field of the wrong shape

        self.edges, seen = choose_edges(probed), int(probed.max())
        if train.grow_memory:  # early stages need lengths of their own
            self.edges = sorted({round_up(n) for n in range(min(_FEWEST_SLOTS, seen), seen + 1)})
        elif train.batch_tokens:  # a short stage then has more sequences in each batch
            stated = {stage.longest_length() or 0 for stage in stages}
            self.edges = sorted({n for n in stated if 0 < n < self.edges[0]} | set(self.edges))
        self._full_share = train.full_memory_share * (train.grow_memory and slots > self.edges[0])
        self.full_time = self.edges[-1] + 1 if self._full_share and slots > self.edges[-1] else 0
        self._full_length = self.full_time or slots
        times = [self.full_time] if self.full_time else self.edges
        self.largest = max(((self.rows(time), time) for time in times), key=math.prod)
        # If the probe met its longest length only once or twice, there are likely longer ones.
        likely = seen if (probed == seen).sum() > 2 else seen + 1
        self.longest = self.time(task.longest_length() or likely)
        self.chunks = math.ceil(self.longest / train.chunk_length) if train.chunk_length else 0
        if self.chunks:
            self.largest = self.batch_size, min(self.longest, train.chunk_length)
        self.mean_rows: float = train.batch_size
        if self.batch_tokens:
            self.mean_rows = statistics.harmonic_mean([self.rows(self.time(n)) for n in probed])

        inputs = 1 if _base.are_tokens(example.inputs) else task.input_size
        bytes_a_channel = 4 * math.prod(self.largest)
        channels = max(self.packing.channels, inputs + task.output_size + 1)
        self.batch_bytes = bytes_a_channel * channels
        self._is_presorted, self._merged = task.batches_by_length, 1
        if self.chunks or self.batch_tokens:  # a smaller pool could not fill a batch of each length
            self.pool = self.chunks or _POOL_BATCHES
        elif task.batches_by_length:
            self.pool = 1
        else:
            self.pool = max(1, min(_POOL_BATCHES, _POOL_BYTES // self.batch_bytes))
            fits = _MERGED_POOL_BYTES // (self.pool * self.batch_bytes)
            self._merged = max(1, min(_MOST_MERGED_POOLS, fits)) if is_hogwild else 1
        self.pool_bytes = self._merged * self.pool * bytes_a_channel * self.packing.channels
        self._cached = functools.lru_cache(1)(lambda task, n: list(task.scored("validation", n)))

    def time(self, longest: int) -> int:
        """Returns the padded length for a batch, even one longer than any in the probe."""
        if longest and longest == self.full_time:
            return longest
        return next((edge for edge in self.edges if edge >= longest), 0) or round_up(longest)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The sequences and the steps of the batches that are expected."""
        if self.chunks:
            return [self.largest]
        return [(self.rows(time), time) for time in filter(None, [*self.edges, self.full_time])]

    def rows(self, time: int) -> int:
        """Returns the sequences in a batch of this padded length."""
        time = self.edges[-1] if time == self.full_time else time
        return max(1, self.batch_tokens // time) if self.batch_tokens else self.batch_size

    def validation(self, stage: int, limit: int | None) -> Iterable[Batch]:
        """Returns a stage's held-out batches. A few small ones are cached between reports."""
        task = self.stages[stage]
        size = (limit or math.inf) * self.batch_bytes / self.largest[0]
        if task.is_stock and not self.chunks and size <= _CACHED_VALIDATION_BYTES:
            return self._cached(task, limit)
        return task.scored("validation", limit)

    def stream(self, *seeds: int) -> Stream:
        """Returns a worker's batches. Each depends only on its number, as a resume needs."""
        blocks = self.blocks(*seeds)
        return lambda *arguments: blocks(*arguments)[0]

    def blocks(self, *seeds: int) -> Blocks:
        """Like `stream`, but gives the following batches too, as far as they are drawn."""
        draw = functools.lru_cache(maxsize=1)(functools.partial(self._draw, seeds))

        def block(number: int, stage: int, _: Latest | None = None) -> Stacks:
            # The first pools are not merged, so that a short run starts at once.
            size = self.pool * (1 if number < self._merged * self.pool else self._merged)
            skipped = number % size
            return draw((number - skipped) // self.pool, size, stage).part(skipped)

        return block

    def _mixture(self, rng: np.random.Generator, stage: int, count: int) -> dict[int, int]:
        """Returns how many of so many draws come from each stage, with review and preview."""
        odds = {earlier: self._review / stage for earlier in range(stage) if self._review}
        if self._preview and stage < len(self.stages) - 1:
            odds[len(self.stages) - 1] = self._preview
        if not odds:
            return {stage: count}
        # The last of a multinomial's outcomes takes the remaining probability.
        drawn = rng.multinomial(count, [*odds.values(), 0]).tolist()
        return {each: n for each, n in zip([*odds, stage], drawn, strict=True) if n}

    def _sample(
        self, rng: np.random.Generator, stage: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns packed sequences of a stage, mixed with other stages', and their lengths.

        One that is to run with the full memory counts as long enough to get it.
        """
        counts = self._mixture(rng, stage, count)
        batches = [self.stages[each].sample(rng, n) for each, n in counts.items()]
        lengths = np.concatenate([_base.lengths_of(batch.mask) for batch in batches])
        if self._full_share:
            is_full = rng.random(count) < self._full_share
            lengths = np.maximum(lengths, self._full_length * is_full)
        time = self.time(lengths.max())
        parts = [self.packing.pack(batch, time) for batch in batches]
        if len(parts) == 1:
            return parts[0], lengths
        order = rng.permutation(count)  # or other stages would fill batches of their own
        return np.concatenate(parts)[order], lengths[order]

    def _draw(self, seeds: tuple[int, ...], pool: int, size: int, stage: int) -> Stacks:
        """Returns `size` packed batches, in random order, each of mixed but similar lengths."""
        rng = np.random.default_rng([TRAINING, pool, *seeds])
        if self.batch_tokens:
            return self._draw_by_tokens(rng, stage)
        if self.chunks:
            return Stacks.of(np.stack(self._draw_chunks(rng, stage)))
        packed, lengths = self._sample(rng, stage, size * self.batch_size)
        if size == 1:
            return Stacks.of(packed[None])
        order = np.argsort(np.searchsorted(self.edges, lengths), stable=True)
        groups = rng.permutation(order.reshape(size, -1))
        longest, among = np.unique(lengths[groups].max(1), return_inverse=True)
        times, of_longest = np.unique(list(map(self.time, longest.tolist())), return_inverse=True)
        which, rows, stacks = of_longest[among], np.empty(size, int), []
        for number, time in enumerate(times.tolist()):
            stacks.append(packed[groups[which == number], :time])
            rows[which == number] = np.arange(len(stacks[-1]))
        return Stacks(stacks, which, rows)

    def _draw_chunks(self, rng: np.random.Generator, stage: int) -> list[np.ndarray]:
        """Returns the chunks of one batch, in order."""
        batch, time = self.stages[stage].sample(rng, self.batch_size), self.chunks * self.largest[1]
        if (lengths := _base.lengths_of(batch.mask)).max() > time:
            raise SettingError(
                f"{self.stages[stage].name} gave {lengths.max():,} steps, but @chunk_length "
                f"planned for {time:,}. Give the task a method longest_length."
            )
        packed = self.packing.pack(batch, time)
        # A chunk's own targets do not tell where a sequence ends.
        packed[np.arange(time) >= lengths[:, None], -1] = PADDING
        return np.split(packed, self.chunks, 1)

    def _draw_by_tokens(self, rng: np.random.Generator, stage: int) -> Stacks:
        """Returns a pool of full batches, in which the task's odds of each length are kept."""
        by_time: dict[int, list[np.ndarray]] = collections.defaultdict(list)
        draw_size = _SMALLEST_DRAW
        if not self._is_presorted:  # or a whole draw has one length, and a pool needs many
            # Large draws cost less for each sequence, but each is padded to its longest.
            wanted = int(self.pool * self.mean_rows / _DRAWS_A_POOL)
            draw_size = max(draw_size, min(wanted, self.pool * self.rows(self.edges[-1])))

        def shares() -> np.ndarray:
            return np.array([len(found) / self.rows(time) for time, found in by_time.items()])

        while shares().sum() < self.pool:
            packed, lengths = self._sample(rng, stage, draw_size)
            for sequence, time in zip(packed, map(self.time, lengths.tolist()), strict=True):
                by_time[time].append(sequence[:time].copy())
        # Each length gets its share of the batches, rounded up or down at random. To fill the last,
        # it may repeat some sequences: dropping batches that are not full would lose rare lengths.
        ends = np.cumsum(shares()) / shares().sum() * self.pool
        picks = np.searchsorted(ends[:-1], np.arange(self.pool) + rng.random())
        counts = np.bincount(picks, minlength=len(by_time))
        stacks = []
        for (time, found), count in zip(by_time.items(), counts, strict=True):
            order = rng.permutation(len(found))
            stacks.append(np.stack(found)[np.resize(order, (count, self.rows(time)))])
        rows, order = np.concatenate(list(map(np.arange, counts))), rng.permutation(self.pool)
        return Stacks(stacks, picks[order], rows[order])


def _check_values(task: Adapted, batch: Batch, bound: float) -> None:
    """Refuses a mask or a target that the loss could never fit."""
    if (bad := ~(np.isfinite(batch.mask) & (batch.mask >= 0))).any():
        raise UserError(f"{task.name} has a mask of {batch.mask[bad][0]:g}; weights are 0 or more.")
    if task.target_kind == "custom":
        return
    targets = batch.targets[batch.mask != 0].astype(float)
    if task.target_kind == "real":
        bad, rule = abs(targets) > bound, f"outputs are clipped at {bound}; set clip_value to 0"
        if task.encoding:
            rule += ". That value is standardised, with the scales of the data first trained on"
    elif task.target_kind == "class":
        classes = _base.classes(task.output_size, batch.targets.shape)
        bad, rule = (targets < 0) | (targets >= classes), f"labels run from 0 to {classes - 1}"
    else:
        bad, rule = (targets < 0) | (targets > 1), 'they are bits unless target_kind = "real"'
    if bad.any():
        raise UserError(f"{task.name} has a target of {targets[bad][0]:g}, but {rule}.")
