"""The trained models that come with the package."""

from pathlib import Path

from dnc._checkpoints import files
from dnc._checkpoints.run import Run
from dnc._util import checks

_PACKAGE = Path(__file__).parent.parent
# In a wheel, and in a clone.
_FOLDERS = _PACKAGE / "_pretrained", _PACKAGE.parent / "notebooks" / "checkpoints"


def path(name: str) -> Path:
    """Returns a trained model's file, or refuses an unknown name."""
    folder = next(filter(Path.is_dir, _FOLDERS), _FOLDERS[0])
    found = {file.stem: file for file in sorted(folder.glob("*.npz"))}
    checks.choice("pretrained", name, found)
    return found[name]


def load_pretrained(name: str) -> Run:
    """Returns one of the package's trained models, such as "dnc_babi" or "dnc_traversal".

    An unknown name is refused with a list of them all.
    """
    return files.load(path(name))
