"""Training batches for an environment: episodes that the model plays as it then is."""

import math
from collections.abc import Sequence

import numpy as np

from dnc._objective.acting import Actor
from dnc._recipes.train_config import TrainConfig
from dnc._training.batches import Blocks, Feed, Latest
from dnc._util.checks import SettingError
from dnc._util.stacks import Stacks
from dnc.tasks._adapter import TRAINING, Adapted
from dnc.tasks.games.episodes import MOST_STEPS
from dnc.tasks.games.game import Game

# With any of these, a batch would not be whole episodes, replayed by the model that played them.
_REFUSED = "batch_tokens", "chunk_length", "grow_memory"
_LEAST_TIME = 64


class Rollouts(Feed):
    """Plays each batch in one stage, and gives it for `epochs` updates. Set `actor` first."""

    actor: Actor
    plays, probe_draws = True, 1

    def __init__(self, task: Adapted, stages: Sequence[Adapted], train: TrainConfig) -> None:
        if unfit := [name for name in _REFUSED if getattr(train, name)]:
            raise SettingError(f"@{unfit[0]} does not apply to an environment; turn it off.")
        self.games: list[Game] = [stage.task for stage in stages]
        super().__init__(task, stages, train, np.inf, extras=True)
        self.pool_bytes //= self.pool

    def time(self, longest: int) -> int:
        """Episodes change in length as the model learns. Each padded one costs a compilation."""
        likely = self.games[-1].longest_length() or self.edges[-1]
        power = _LEAST_TIME * 4 ** math.ceil(math.log2(max(1, longest / _LEAST_TIME)) / 2)
        return likely if longest <= likely <= power else min(power, MOST_STEPS)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """None is certain to come."""
        return []

    def blocks(self, *seeds: int) -> Blocks:
        epochs = self.games[-1].epochs
        played: dict[int, np.ndarray] = {}

        def block(number: int, stage: int, latest: Latest) -> Stacks:
            index, done = divmod(number, epochs)
            if index not in played:
                step, params = latest()
                rng = np.random.default_rng([TRAINING, index, *seeds])
                (task,) = (self.games[each] for each in self._mixture(rng, stage, 1))
                rollout = task.play(self.actor.policy(params), rng, self.batch_size)
                batch = task.to_batch(rollout, step)
                played.clear()
                played[index] = self.packing.pack(batch, self.time(batch.mask.shape[1]))
            return Stacks.of(played[index][None], [0] * (epochs - done))

        return block
