"""Opening a checkpoint's file, and making sure that it is whole and of a format that we read."""

import io
import json
import types
from pathlib import Path
from typing import Any

import numpy as np

from dnc._checkpoints import migrations
from dnc._util import machine
from dnc._util.checks import UserError
from dnc.tasks import _base

_NUMBER = int | float
_RECORD = {"trained": str, "validated": str, "cuts": [[_NUMBER]], "format_1": dict | None} | (
    dict.fromkeys(("stride", "source", "size"), int)
)
_ENCODING = {"target_kind": str, "output_size": int, "per_sequence": bool, "checksum": int} | {
    **{name: [_NUMBER] for name in ("input_shift", "input_scale", "target_shift", "target_scale")},
    **{"target_shape": [int], "num_tokens": int, "class_names": [str], "trained_on": _RECORD},
    **{"columns": list | None, "padding": str, "pad_value": _NUMBER},
    **{"fillers": [_NUMBER], "causal": bool, "has_rare_answers": bool},
}
_ROLES = {name: [str] for name in ("time", "groups", "numbers", "categories", "marks")} | {
    "spelling": str,
    "clock": {"unit": str, "step": _NUMBER, "is_regular": bool, "schedule": str},
}
_COLUMNS = {
    **{"settings": [str], "roles": _ROLES, "series": {"*": [_NUMBER]}, "categories": [[str]]},
    **{"number_scales": [[_NUMBER]], "periods": [_NUMBER]},
    **{"back": _NUMBER, "ahead": _NUMBER},
}
_TASK = {"data": str, "graph": str | None, "vocabulary": [str]} | {
    "columns": _COLUMNS,
    "trained_on": _RECORD,
}
_TEXTS = {"*": str}
# The type of each entry of the metadata that is there. "*" stands for every key.
_LAYOUT = {
    "arrays": [str],
    "model": {"name": str, "settings": dict},
    "task": {"name": str, "settings": _TASK},
    "equations": {
        "classes": {"*": {"name": str, "module": str, "methods": _TEXTS}},
        "replaced": _TEXTS,
        "edited": _TEXTS,
    },
    "train": {"own": {"optimizer": [str], "loss": {"shape": [int], "value": _NUMBER}}},
    "progress": dict.fromkeys(("step", "sequences", "seconds", "dropped"), _NUMBER)
    | {"stage": int, "outcome": str, "scores": dict},
    "last_row": dict | None,
    "rows": [dict],
    "record": {"step": int, "rank": [_NUMBER], "loss_rank": [_NUMBER], "waited": int},
}
# Entries that have no default, wherever the layout has a place for them.
_REQUIRED = {"model", "task", "name", "classes", "replaced", "edited", "shape", "value"}

# Entries that may be null.
_OPTIONAL = {
    "num_tokens",
    "class_names",
    "trained_on",
    "spelling",
    "padding",
    "pad_value",
}


def _check(value: Any, layout: Any, path: str) -> None:
    kind: Any = layout if isinstance(layout, type | types.UnionType) else type(layout)
    if not isinstance(value, kind):
        raise ValueError(f"its {path} is {json.dumps(value)[:40]}")
    if isinstance(layout, list):
        for index, item in enumerate(value):
            _check(item, layout[0], f"{path}/{index}")
    elif isinstance(layout, dict):
        if lacking := (_REQUIRED & layout.keys()) - value.keys():
            raise ValueError(f"its {path} has no {min(lacking)}")
        for name, item in value.items():
            if item is not None or name not in _OPTIONAL:
                _check(item, layout.get(name, layout.get("*", object)), f"{path}/{name}")


def check_layout(metadata: Any) -> None:
    """Raises a ValueError that names the first entry of the wrong type."""
    _check(metadata, _LAYOUT, "metadata")
    if (task := metadata["task"])["name"] == "arrays":
        _check(task["settings"]["encoding"], _ENCODING, "metadata/task/settings/encoding")


def _arrays_in(data: bytes, path: Path) -> dict[str, np.ndarray]:
    if not data.startswith(b"PK"):
        raise ValueError("it is not an .npz file")
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        if damaged := archive.zip.testzip():
            raise ValueError(f"{damaged} fails its checksum")
        size = sum(member.file_size for member in archive.zip.infolist())
        machine.require_memory(size, f"Opening {path}", "use a machine with more")
        return {name: np.asarray(archive[name]) for name in archive}


def read(data: bytes, path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns a checkpoint's arrays and its metadata, in today's format."""
    try:
        arrays = _arrays_in(data, path)
        if "metadata" not in arrays:
            raise ValueError("it has no metadata")
        metadata = json.loads(arrays["metadata"].tobytes())
        _check(version := metadata["format_version"], int, "format_version")
        if is_known := 1 <= version <= migrations.FORMAT_VERSION:
            metadata = migrations.upgrade(metadata, list(arrays), data)
            check_layout(metadata)
            # A zip's directory has no checksum, so one flipped bit there can hide the later arrays.
            if lost := set(metadata["arrays"]) - arrays.keys():
                raise ValueError(f"{min(lost)} is missing")
            if odd := [name for name, array in arrays.items() if array.dtype.kind not in "biufc"]:
                raise ValueError(f"{odd[0]} holds no numbers")
    except UserError:
        raise
    except (*_base.NPZ_ERRORS, AttributeError) as error:
        raise UserError(
            f"{path} is damaged, or is not a checkpoint ({error}). It was left as it is; "
            "restore it from a copy, or use another folder."
        ) from error
    if not is_known:
        raise UserError(
            f"{path} has format version {version}, and this dnc-jax reads up to "
            f"{migrations.FORMAT_VERSION}; upgrade dnc-jax."
        )
    return arrays, metadata
