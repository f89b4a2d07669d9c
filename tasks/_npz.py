"""Reading a user's .npz file."""

import difflib
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dnc import _checks, _machine
from dnc._checks import UserError
from dnc.tasks import _base

_KEYS = ("inputs", "targets", "mask", "lengths")


def _check_unused(path: str, found: list[str]) -> None:
    """Training on without a mask that has another name would be quietly wrong."""
    unused = [name for name in found if name not in _KEYS]
    for name in unused:
        for meant in difflib.get_close_matches(name.lower(), _KEYS, 1, 0.8):
            if meant not in found:
                raise UserError(f"{path} has an array named {name}; name it {meant}.")
    if unused:
        _checks.warn(
            f"{path} has arrays that are not used: {', '.join(unused)}. Only these are read: "
            f"{', '.join(_KEYS)}."
        )


def _header(archive: zipfile.ZipFile, key: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(key + ".npy") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype


def read(path: str, required: tuple[str, ...]) -> dict[str, Any]:
    """Returns the known arrays of an .npz file, having checked their headers first."""
    if not Path(path).is_file():
        raise UserError(f"{path} is not a file; expected an .npz with {' and '.join(required)}.")
    try:
        with zipfile.ZipFile(path) as archive:
            found = [name.removesuffix(".npy") for name in archive.namelist()]
            if missing := [key for key in required if key not in found]:
                raise UserError(
                    f"{path} has no array named {missing[0]}; it has {', '.join(found) or 'none'}."
                )
            _check_unused(path, found)
            headers = {key: _header(archive, key) for key in _KEYS if key in found}
        for key, (_, dtype) in headers.items():
            if dtype.hasobject:
                raise UserError(
                    f"{key} in {path} holds pickled objects, which are never loaded. Save ragged "
                    "sequences padded or end to end, with an array named lengths."
                )
        # Each array is read, copied without its padding, and copied twice as float32.
        needed = sum(math.prod(s) * (2.0 * dtype.itemsize + 8) for s, dtype in headers.values())
        _machine.require_memory(needed, path, "use fewer sequences, or write a Task that streams")
        with np.load(path, allow_pickle=False) as arrays:
            return {key: arrays[key] for key in headers}
    except UserError:
        raise
    except _base.NPZ_ERRORS as error:
        raise UserError(
            f"{path} is not a whole .npz file ({error}); save it with np.savez."
        ) from error
