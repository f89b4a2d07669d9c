"""Records the models as they are now in reference.json: `python -m dnc._runtime.guard`.

Run it after any edit of their files. It keeps the results that still hold, and takes new ones only
for the models named as arguments: do that once the kernel's C++ has the same change.
"""

import json
import sys

from dnc._models import MODELS
from dnc._runtime.guard import reference

if __name__ == "__main__":
    recorded, named = reference.RECORDED["models"], sys.argv[1:]
    if unknown := set(named) - set(MODELS):
        sys.exit(f"There is no model {min(unknown)}; choose among {', '.join(MODELS)}.")
    if changed := [
        name for name in recorded if name not in named and reference.edited(MODELS[name])
    ]:
        sys.exit(
            f"The equations of {', '.join(changed)} have changed, and old checkpoints will be "
            "refused. If that is meant, and any C++ is changed alike, name them as arguments."
        )
    models = recorded | {name: reference.measure(MODELS[name]) for name in named}
    content = {"files": reference.FILE_HASHES, "models": models}
    reference.FILE.write_text(json.dumps(content, indent=1, sort_keys=True) + "\n", "utf-8")
    print(f"Wrote {reference.FILE}.")
