"""The checkpoint: one .npz file with the parameters, the optimizer's state and JSON metadata."""

import contextlib
import dataclasses
import inspect
import io
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dnc._checkpoints import archive, log, migrations, provenance
from dnc._checkpoints.run import BestScore, Run, Snapshot
from dnc._models import MODELS
from dnc._models.base import ModelConfig
from dnc._models.network import STARTS
from dnc._recipes.train_config import TrainConfig
from dnc._runtime import shapes
from dnc._util import trees
from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks import TASKS, Task, _adapter, _capabilities

FILE = "checkpoint.npz"
BEST_FILE = "best.npz"
_OPAQUE = "<not stored>"
_PROGRESS = "step", "sequences", "seconds", "dropped", "stage", "cooldown_end", "outcome", "scores"


def _tuples(value: Any) -> Any:
    """Turns JSON's lists back into tuples, since configs are hashed."""
    if isinstance(value, dict):
        return {name: _tuples(item) for name, item in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _json_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else _OPAQUE


def describe(thing: object) -> dict[str, Any]:
    """Returns the name and the settings of a model or a task, as a checkpoint holds them."""
    if isinstance(thing, ModelConfig):
        names: dict[type, str] = {kind: name for name, kind in MODELS.items()}
        name, settings = names.get(type(thing), type(thing).__name__), dataclasses.asdict(thing)
    else:
        name, settings = _adapter.stored_form(thing)
    text = json.dumps(settings, default=_json_value)
    return {"name": name, "settings": _tuples(json.loads(text))}


def encode(
    snapshot: Snapshot, whole_log: bool = False, equations: provenance.Provenance | None = None
) -> bytes:
    """Returns the bytes of a checkpoint. It has the log's last row, or the `whole_log`."""
    run, optimizer, record, chunk = snapshot
    metadata = {
        "format_version": migrations.FORMAT_VERSION,
        "model": describe(run.config),
        "equations": equations or provenance.record(run.config),
        "task": describe(run.task),
        "train": dataclasses.asdict(run.train_config) | {"own": run.own or {}},
        "progress": {name: getattr(run, name) for name in _PROGRESS},
        "last_row": run.metrics[-1] if run.metrics else None,
        "rows": run.metrics if whole_log else [],
        "record": record._asdict(),
    }
    arrays = {f"params/{name}": leaf for name, leaf in trees.named_leaves(run.params).items()}
    arrays |= {f"optimizer/{i}": leaf for i, leaf in enumerate(optimizer)}
    arrays |= {f"chunk/{i}": leaf for i, leaf in enumerate(chunk)}
    metadata["arrays"] = list(arrays)  # a zip's own directory has no checksum
    buffer = io.BytesIO()
    text = json.dumps(metadata, default=lambda value: np.asarray(value).tolist())
    try:
        archive.check_layout(json.loads(text))
    except ValueError as error:
        raise UserError(f"This run could not be opened again if it were saved: {error}.") from None
    np.savez(buffer, metadata=np.frombuffer(text.encode(), np.uint8), **arrays)
    return buffer.getvalue()


class Stored:
    """A checkpoint that has been read and has passed the checks for damage.

    Attributes:
        model: The model's "name" and "settings", as `describe` gives them.
        task: The same for the task.
        own: Fingerprints of the user's own optimizer and loss, as in `Run.own`.
    """

    def __init__(self, data: bytes, path: Path) -> None:
        self.path = path
        self.arrays, self.metadata = archive.read(data, path)
        self.optimizer = self._numbered_arrays("optimizer")
        self.chunk = self._numbered_arrays("chunk")
        self._read_settings()

    def _numbered_arrays(self, group: str) -> list[np.ndarray]:
        count = sum(name.startswith(f"{group}/") for name in self.arrays)
        return [self.arrays.get(f"{group}/{i}", np.zeros(0)) for i in range(count)]

    def _read_settings(self) -> None:
        """Gives absent fields their old values, and refuses fields that this version lacks."""
        self.model, self.task = (_tuples(self.metadata[key]) for key in ("model", "task"))
        for part, kinds in (self.model, MODELS), (self.task, TASKS):
            part.setdefault("settings", {})
            if part["name"] in kinds:
                part["settings"] = self._complete(kinds[part["name"]], part["settings"])
        self._equations = self.metadata.get("equations")
        train = dict(self.metadata.get("train", {}))
        self.own = train.pop("own", {})
        self._refuse_unknown(self.own, ("optimizer", "loss"), "training")
        self.train_config = self._make(TrainConfig, train)
        self._progress, record = (self.metadata.get(key, {}) for key in ("progress", "record"))
        self._refuse_unknown(self._progress, _PROGRESS, "progress")
        self._refuse_unknown(record, BestScore._fields, "record")
        self.record = BestScore(**_tuples(record))

    def _refuse_unknown(self, names: Iterable[str], known: Iterable[str], owner: str) -> None:
        if unknown := sorted(set(names) - set(known)):
            raise UserError(
                f"{self.path} has {', '.join(unknown)} in its {owner}, which this code lacks. A "
                "newer version wrote it; upgrade dnc-jax, or your own class if it is one."
            )

    def _complete(self, kind: Any, settings: dict[str, Any]) -> dict[str, Any]:
        fields = dataclasses.fields(kind)
        self._refuse_unknown(settings, (field.name for field in fields), kind.__name__)
        names = {each: name for name, each in (MODELS | TASKS | {"train": TrainConfig}).items()}
        ours = next((names[each] for each in kind.__mro__ if each in names), "")
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        return defaults | migrations.complete(ours, settings)

    def _make(self, kind: Any, settings: dict[str, Any]) -> Any:
        complete = self._complete(kind, settings)
        try:
            return kind(**complete)
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{self.path} has a setting that this code refuses. If a newer version wrote it, "
                f"upgrade dnc-jax. {error}"
            ) from error

    def config(self) -> ModelConfig:
        """Returns the model. A class of the user's must be defined already: nothing is imported."""
        classes = self._classes()
        found = [self._find_classes(described) for described in classes.values()]
        # A notebook may have defined a class several times. Take the one that was trained.
        choices = [dict(zip(classes, kinds, strict=True)) for kinds in itertools.product(*found)]
        for kinds in choices if len(choices) > 1 else ():
            with contextlib.suppress(ValueError):
                if not self._difference(config := self._build(self.model["settings"], "", kinds)):
                    return config
        return self._build(self.model["settings"], "", choices[0])

    def _classes(self) -> dict[str, provenance.Provenance]:
        return self._equations["classes"] if self._equations else {"": self.model}

    def _find_classes(self, described: provenance.Provenance) -> list[type[ModelConfig]]:
        if kinds := provenance.find_classes(described):
            return kinds
        if self._equations and "module" not in described:  # only ours are recorded without
            self._refuse_unknown([described["name"]], MODELS, "models")
        origin = f" (from the module {described['module']})" if "module" in described else ""
        raise UserError(
            f"{self.path} holds a model of your own, {described['name']}{origin}, and this "
            "process has not defined that class. Define or import it before dnc.load(path), or in "
            "the file that a command names; or call dnc.load(path, config=...)."
        )

    def _build(self, value: Any, path: str, kinds: dict[str, type[ModelConfig]]) -> Any:
        """Returns a stored setting, with the models in it made again."""
        if isinstance(value, tuple):
            return tuple(self._build(item, f"{path}/{i}", kinds) for i, item in enumerate(value))
        if path not in kinds:
            if value == _OPAQUE or isinstance(value, dict):
                raise UserError(
                    f"{self.path} holds a model of your own, {self.model['name']}, whose "
                    f"{path[1:]} was not stored; open it in Python with dnc.load(path, config=...)."
                )
            return value
        settings = {
            name: self._build(item, f"{path}/{name}", kinds) for name, item in value.items()
        }
        return self._make(kinds[path], settings)

    def _difference(self, config: ModelConfig, classes: bool = True) -> str | None:
        if not self._equations:
            return None
        return provenance.difference(self._equations, config, self.model["settings"], classes)

    def has_other_equations(self, config: ModelConfig) -> bool:
        """Tells whether a model has other parts, or other equations, than the stored one."""
        kept = {path: described["name"] for path, described in self._classes().items()}
        return provenance.class_names(config) != kept or bool(self._difference(config))

    def check_equations(self, config: ModelConfig, way_out: str, classes: bool = True) -> None:
        """Refuses other equations than in training: ours and, with `classes`, the user's."""
        if difference := self._difference(config, classes):
            raise SettingError(
                f"{self.path} was trained with other equations than this process has: "
                f"{difference}. Restore the ones that it was trained with, {way_out}."
            )

    def refuse_other_parts(self, config: ModelConfig) -> None:
        """Refuses a model whose parts are of other classes than the stored ones."""
        names = provenance.class_names(config)
        for path, kept in self._classes().items():
            if path in names:
                self.refuse_change(path[1:] or "model", names[path], kept["name"])

    def refuse_change(self, name: str, given: object, kept: object) -> None:
        """Refuses a new value for a setting that a run cannot change.

        `memory_size` may change, and `start` has no effect once there are parameters.
        """
        setting = name.rpartition(".")[2]
        if isinstance(given, dict) and isinstance(kept, dict):  # a part, perhaps with new fields
            for field in given.keys() & kept.keys():
                self.refuse_change(f"{name}.{field}", given[field], kept[field])
        elif setting == "start" and given in STARTS:
            return
        elif given != kept and setting != "memory_size":
            raise SettingError(
                f"@{name}={given} contradicts the run in {self.path.parent}, which has "
                f"{name}={kept}; drop it or the preset that sets it, or use a new @checkpoint_dir."
            )

    def changed_task(self, changes: dict[str, Any], kind: type | None = None) -> Task:
        """Returns the task, with changes that keep its channels. A user's needs its `kind`."""
        kind = kind or TASKS[self.task["name"]]
        kept = _capabilities.settings_kept(kind, self.task["settings"], changes)
        if kind not in TASKS.values():
            self._refuse_unknown(kept, inspect.signature(kind).parameters, kind.__name__)
        elif not changes:
            return self._make(kind, kept)
        task, model = kind(**kept | changes), self.model["settings"]
        sizes = task.input_size, task.output_size
        if sizes != (model.get("input_size", sizes[0]), model.get("output_size", sizes[1])):
            changed = (f"@{n}={literal(v)}" for n, v in changes.items() if v != kept.get(n))
            cause = " with ".join(changed) or kind.__name__
            raise SettingError(
                f"{cause} contradicts the run in {self.path.parent}: the task "
                f"would have {sizes[0]} inputs and {sizes[1]} outputs, which its model does not. "
                "Drop that or the preset that sets it, or use a new @checkpoint_dir."
            )
        return task

    def run(self, config: ModelConfig, task: Task | None) -> Run:
        """Returns the run, with its parameters as NumPy arrays."""
        expected = shapes.of_params(config)
        named = {f"params/{name}": leaf for name, leaf in trees.named_leaves(expected).items()}
        found = {name: array for name, array in self.arrays.items() if name.startswith("params/")}
        trees.check_shapes(f"parameters in {self.path}", found, named)
        return Run(
            config=config,
            params=jax.tree.unflatten(jax.tree.structure(expected), [found[n] for n in named]),
            task=task,
            train_config=self.train_config,
            metrics=self._rows(),
            own=self.own or None,
            **self._progress,
        )

    def _rows(self) -> list[log.Row]:
        return self.metadata.get("rows") or list(filter(None, [self.metadata.get("last_row")]))

    def metrics(self) -> list[log.Row]:
        """Returns the log up to this checkpoint: its folder's, if it is in one."""
        if self.path.name not in (FILE, BEST_FILE):
            return self._rows()
        return log.read(self.path.parent, self._progress.get("step", 0), self._rows())

    def logged_run(self, config: ModelConfig, task: Task | None) -> Run:
        """Returns the run with its folder and its log, if the checkpoint is in one."""
        folder = self.path.parent if self.path.name in (FILE, BEST_FILE) else None
        return dataclasses.replace(self.run(config, task), metrics=self.metrics(), directory=folder)
