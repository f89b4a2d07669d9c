"""The digest of the kernel's C++, which every build holds. setup.py runs this without JAX."""

import hashlib
from pathlib import Path

FOLDER = Path(__file__).parent / "cpu"


def digest(folder: Path = FOLDER) -> str | None:
    """Returns the digest, or None where there are no sources, as in an installed wheel."""
    files = sorted([*folder.rglob("[!.]*.cc"), *folder.rglob("[!.]*.h")])
    text = b"\0".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return f"sources_{hashlib.sha256(text).hexdigest()[:16]}" if files else None


if __name__ == "__main__":
    print(digest())
