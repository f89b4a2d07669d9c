"""Records in the kernel's source which Python it mirrors: `python -m dnc._runtime`.

Run it after changing an equation in both places, and then rebuild.
"""

from pathlib import Path

from dnc._kernel import library
from dnc._runtime import equations

HEADER = Path(library.__file__).parent / "cpu" / "equations.h"


def header() -> str:
    """Returns the C++ header that holds the digests of today's equations."""
    digests = {pair for stock in equations.STOCK.values() for pair in stock.digests.items()}
    lines = "\n".join(f'    "{file}={digest} "' for file, digest in sorted(digests))
    return (
        "// The Python that this kernel mirrors. Made by `python -m dnc._runtime`.\n"
        f"#pragma once\n\nnamespace dnc {{\n\nconstexpr char kEquations[] =\n{lines};\n\n"
        "}  // namespace dnc\n"
    )


if __name__ == "__main__":
    HEADER.write_text(header())
    print(f"Wrote {HEADER}. Rebuild with `pip install -e .`")
