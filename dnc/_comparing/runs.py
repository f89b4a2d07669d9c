"""Trains and scores one pairing, in a folder from which it can resume."""

import dataclasses
import json
import math
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dnc._checks import UserError
from dnc._comparing.plan import Band, Pairing, longest_in_stage
from dnc._models import MemoryConfig, shapes
from dnc._models.base import Params
from dnc._scoring.evaluation import evaluate
from dnc._storage import checkpoint, files, provenance
from dnc._storage.log import Row
from dnc._training.train import train
from dnc.tasks import Task, _base
from dnc.tasks._adapter import Adapted

LOWER_IS_BETTER = "mse", "loss"
# A pairing is judged by the first of these that its task has.
_METRICS = "score", "accuracy", "bit_accuracy", *LOWER_IS_BETTER
_GENERATED_SEQUENCES = 256
# These may change when a comparison resumes.
_INCIDENTAL = "device", "kernel", "tensorboard", "checkpoint_interval", "seed"


def _read(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        found = None
    if not isinstance(found, dict):
        raise UserError(f"{path} is damaged; delete {path.parent} to do its work again.")
    return found


def _write(path: Path, record: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(path, json.dumps(record, indent=1).encode())


def _checksum(task: Task, split: str) -> int:
    """Returns a hash of a split's first sequences, without their padding."""
    batch = next(Adapted(task).scored(split, 8))
    is_live = np.arange(batch.mask.shape[1]) < _base.lengths_of(batch.mask)[:, None]
    parts = batch.inputs[is_live], batch.targets[batch.mask != 0], batch.mask[is_live]
    return zlib.crc32(b"".join(part.astype(np.float32).tobytes() for part in parts))


def _terms(pairing: Pairing, num_sequences: int | None) -> dict[str, Any]:
    """Returns all that a run's results depend on, beside its rate and its seed."""
    model, task = checkpoint.describe(pairing.config), checkpoint.describe(pairing.task)
    training = dataclasses.asdict(pairing.train).items()
    terms = {
        **{f"the model's {name}": value for name, value in model["settings"].items()},
        **{f"the task's {name}": value for name, value in task["settings"].items()},
        **{name: value for name, value in training if name not in _INCIDENTAL},
        "lengths": [band.longest for band in pairing.bands[1:]],
        "num_sequences": num_sequences,
        "model": model["name"],
        "the model's code": provenance.digest(pairing.config),
        "the task's data": _checksum(pairing.task, "validation"),
    }
    return json.loads(json.dumps(terms))


class Runs:
    """The runs of one pairing. Each has a run's usual folder, with `result.json` beside its log."""

    def __init__(
        self, pairing: Pairing, root: Path, num_sequences: int | None, say: Callable[[str], None]
    ) -> None:
        """Refuses a folder whose results were made on other terms."""
        self.pairing, self._num_sequences, self._say = pairing, num_sequences, say
        self.folder = root / pairing.task_name / pairing.model_name
        task = pairing.task
        is_data_set = Adapted(task).held_out("validation", 1) is not None
        if num_sequences is None and not is_data_set:
            self._num_sequences = _GENERATED_SEQUENCES
        has_no_test = is_data_set and _checksum(task, "test") == _checksum(task, "validation")
        self._split = "validation" if has_no_test else "test"
        self._terms = _terms(pairing, self._num_sequences)
        self._refuse_other_terms()

    def _refuse_other_terms(self) -> None:
        old = _read(self.folder / "terms.json")
        if not (old and any(self.folder.glob("rate_*"))):
            return
        for name, new in self._terms.items():
            if old.get(name) != new:
                raise UserError(
                    f"The runs in {self.folder} differ in {name}: they have {old.get(name)}, not "
                    f"{new}. Compare in another folder, or delete that one."
                )

    def _score(self, params: Params, band: Band, split: str) -> dict[str, float]:
        settings = self.pairing.train
        scores = evaluate(
            band.config,
            params,
            band.task,
            num_sequences=self._num_sequences,
            split=split,
            device=settings.device,
            kernel=settings.kernel,
        )
        return {name: scores[name] for name in (*_METRICS, "sequence_accuracy") if name in scores}

    def _place(self, rate: float, seed: int) -> Path:
        return self.folder / f"rate_{rate}" / f"seed_{seed}"

    def _trained(self, rate: float, seed: int) -> dict[str, Any]:
        """Returns a run's record once it has been trained, and scored on validation."""
        pairing, place = self.pairing, self._place(rate, seed)
        record = _read(place / "result.json")
        if "validation" in record:
            return record
        began = time.process_time() - record.get("cpu_seconds", 0)

        def note_time(_: object = None) -> None:
            record["cpu_seconds"] = time.process_time() - began
            _write(place / "result.json", record)

        settings = dataclasses.replace(pairing.train, learning_rate=rate, seed=seed)
        # The shortest lengths past those trained on, if there are any.
        band = pairing.bands[1] if len(pairing.bands) > 1 else pairing.bands[0]
        try:
            run = train(
                pairing.config, pairing.task, settings, place, quiet=True, callbacks=[note_time]
            )
        except FloatingPointError:
            note_time()
            record["validation"] = None
        else:
            note_time()
            record["validation"] = self._score(run.params, band, "validation")
            record["trained_length"] = pairing.bands[0].longest
            if settings.curriculum:
                record["trained_length"] = longest_in_stage(pairing.task, run.stage)
        _write(place / "result.json", record)
        ending = "diverged"
        if scores := record["validation"]:
            ending = f"validation {metric_of(scores)} {scores[metric_of(scores)]:.4g}"
        self._say(
            f"{pairing.task_name}, {pairing.model_name}, rate {rate:g}, seed {seed}: {ending}, "
            f"{record['cpu_seconds']:.0f} s"
        )
        return record

    def _tested(self, rate: float, seed: int) -> dict[str, Any]:
        """Returns a run's record, with its test scores in each band unless it diverged."""
        record, place = self._trained(rate, seed), self._place(rate, seed)
        bands = self.pairing.bands
        if "test" not in record:
            record["test"] = [{} for _ in bands]
            if record["validation"]:
                params = files.read(place).run(self.pairing.config, None).params
                record["test"] = [self._score(params, band, "test") for band in bands]
            _write(place / "result.json", record)
        return record

    def complete(self, rates: Sequence[float], seeds: Sequence[int]) -> list[Row]:
        """Does what is left to do, and returns a row for each seed and band at the best rate."""
        self._refuse_other_terms()  # another process may have begun since they were last read
        _write(self.folder / "terms.json", self._terms)
        rate = max(rates, key=lambda rate: _rank(self._trained(rate, seeds[0])["validation"]))
        return [row for seed in seeds for row in self._rows(rate, seed)]

    def _rows(self, rate: float, seed: int) -> Iterator[Row]:
        pairing, record = self.pairing, self._tested(rate, seed)
        parameters = sum(leaf.size for leaf in jax.tree.leaves(shapes.of_params(pairing.config)))
        for band, scores in zip(pairing.bands, record["test"], strict=True):
            metric = metric_of(scores) if scores else None
            yield {
                "task": pairing.task_name,
                "model": pairing.model_name,
                "seed": seed,
                "learning_rate": rate,
                "min_length": band.shortest,
                "max_length": band.longest,
                "trained_length": record.get("trained_length"),
                "split": self._split,
                "metric": metric,
                "value": scores[metric] if metric else math.nan,
                "sequence_accuracy": scores.get("sequence_accuracy"),
                "parameters": parameters,
                "slots": band.config.memory_size if isinstance(band.config, MemoryConfig) else None,
                "state_size": band.state_size,
                "cpu_seconds": round(record["cpu_seconds"], 1),
            }


def metric_of(scores: dict[str, float]) -> str:
    """Returns the name of the score that a pairing is judged by."""
    return next(name for name in _METRICS if name in scores)


def _rank(scores: dict[str, float] | None) -> tuple[float, float]:
    """Returns what orders runs, with the best last. The loss settles a tie."""
    if not scores or math.isnan(scores["loss"]):
        return -math.inf, -math.inf
    metric = metric_of(scores)
    return -scores[metric] if metric in LOWER_IS_BETTER else scores[metric], -scores["loss"]
