"""The check of memory before training."""

import math
from collections.abc import Callable

import jax

from dnc._objective import footprint
from dnc._recipes.train_config import TrainConfig
from dnc._training.batches import Feed
from dnc._training.placement import Placement
from dnc._training.update import Update
from dnc._util import machine

_KEPT_WEIGHTS = 3  # each seed keeps its first, its latest and its best


class Budget:
    """What a run needs: its compiled update on each worker, and weights and batches on the host.

    The host's part is checked at once, so that absurd sizes are never initialised.
    """

    def __init__(
        self, update: Update, feed: Feed, placement: Placement, train: TrainConfig, seeds: int
    ) -> None:
        self._feed, self._placement = feed, placement
        self._trains = train.num_training_iterations > 0
        # A host's CPU shards share its memory, while each GPU has its own.
        shards = 1 if placement.accelerated else len(placement.devices) // jax.process_count()
        self._calls_at_once = placement.threads * shards
        streams = seeds if placement.vmapped else placement.threads
        self._batches = streams * machine.DATA_COPIES * feed.pool_bytes
        weights = footprint.size((update.shapes, update.optimizer.shapes))
        self._on_host = self._batches + _KEPT_WEIGHTS * seeds * weights

        config = update.objective.model.config
        flags = ["@hidden_size"] if hasattr(config, "hidden_size") else []
        flags.append("@batch_tokens" if train.batch_tokens else "@batch_size")
        if max(streams, shards) > 1:
            flags.append("@seeds" if placement.vmapped else "@workers")
        what = "Training this model"
        advice = footprint.advice(config, *flags, feed.stages[-1].length_flag)
        self._check = footprint.Check(what, advice, placement.local)
        machine.require_memory(self._on_host, what, advice)
        if (task := feed.stages[-1]).is_stock and not task.dataset:
            next(task.scored("validation", None))  # refused now, and not at the first report

    def require(self, trace: Callable[[int, int], list[jax.stages.Traced]]) -> float:
        """Compiles the update, and refuses a run that does not fit.

        `trace` gives a strategy's programs for batches of so many sequences and steps. Returns the
        bytes that workers may take while the run is being scored.
        """
        if not self._trains:
            return 0
        feed = self._feed
        longest = feed.largest if feed.chunks else (feed.rows(feed.longest), feed.longest)
        growth = max(1, math.prod(longest) / math.prod(feed.largest))
        # A batch that is a little longer may never come, and is not worth compiling for.
        shape, growth = (longest, 1) if growth > 2 else (feed.largest, growth)
        updates = self._calls_at_once * sum(map(self._check.measure, trace(*shape))) * growth
        # The programs for other lengths, and for scoring, are still to be compiled.
        beside = 0 if self._placement.accelerated else self._on_host + footprint.COMPILER_BYTES
        self._check.require(updates + beside)
        return updates + self._batches if self._placement.threads > 1 else 0
