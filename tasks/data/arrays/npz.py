"""Reading a user's .npz file."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dnc._util import machine
from dnc._util.checks import SettingError, UserError, literal
from dnc.tasks import _base

_KEYS = ("inputs", "targets", "mask", "lengths")


def _may_be_misnamed(array: np.ndarray, inputs: tuple[int, ...]) -> bool:
    """Tells whether an array may be a mask, weights or lengths, given the inputs' shape."""
    if array.ndim == 1 and array.sum() == inputs[0]:
        return True
    is_distinct = array.ndim == 1 and len(np.unique(array)) == len(array)
    are_ids = is_distinct and (array.dtype.kind != "f" or (array[1:] > array[:-1]).all())
    are_lengths = array.min() >= 1 and array.max() <= math.prod(inputs[1:2])
    fits = np.squeeze(array).shape in (inputs[:1], inputs[:2])
    return fits and (are_lengths or not are_ids)


def _header(archive: zipfile.ZipFile, key: str) -> tuple[tuple[int, ...], np.dtype]:
    """Returns an array's shape and type without reading its data."""
    with archive.open(key + ".npy") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype


def read(path: str, required: tuple[str, ...], ignore_others: bool) -> dict[str, Any]:
    """Returns a file's known arrays. It refuses others that may be one of them, misnamed."""
    if not Path(path).is_file():
        raise UserError(f"{path} is not a file; expected an .npz with {' and '.join(required)}.")
    try:
        with zipfile.ZipFile(path) as archive:
            found = [name.removesuffix(".npy") for name in archive.namelist()]
            if missing := [key for key in required if key not in found]:
                raise UserError(
                    f"{path} has no array named {missing[0]}; it has {', '.join(found) or 'none'}."
                )
            every = {n: _header(archive, n) for n in found if f"{n}.npy" in archive.namelist()}
        headers = {key: every[key] for key in _KEYS if key in found}
        for key, (_, dtype) in headers.items():
            if dtype.hasobject:
                raise UserError(
                    f"{key} in {path} holds pickled objects, which are never loaded. Save ragged "
                    "sequences padded or end to end, with an array named lengths."
                )
        # Narrower types become float32.
        size = sum(math.prod(shape) * max(dtype.itemsize, 4) for shape, dtype in headers.values())
        machine.require_data(size, path, "use fewer sequences, or write a Task that streams")
        inputs = headers["inputs"][0] or (1,)
        with np.load(path, allow_pickle=False) as arrays:
            for name, (shape, dtype) in every.items():
                is_small = dtype.kind in "biuf" and 0 < math.prod(shape) <= math.prod(inputs[:2])
                is_other = is_small and name not in _KEYS and not ignore_others
                if is_other and _may_be_misnamed(arrays[name], inputs):
                    raise SettingError(
                        f"The file has an array named {literal(name)}, which may be a mask, "
                        "weights or lengths. To use it, name it mask or lengths; or else set "
                        "@ignore_other_arrays."
                    )
            return {key: arrays[key] for key in headers}
    except UserError:
        raise
    except _base.NPZ_ERRORS as error:
        raise UserError(
            f"{path} is not a whole .npz file ({error}); save it with np.savez."
        ) from error
