"""What a checkpoint records of a model's code, and whether this process has the same.

Settings alone do not say what a model computes: its class may be a user's, and the package's own
equations may have been changed. So a checkpoint also holds the model's results on fixed steps.
"""

import contextlib
import dataclasses
import functools
import hashlib
import numbers
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dnc._checkpoints import source_digests
from dnc._models import MODELS, ModelConfig
from dnc._runtime import running, shapes
from dnc._runtime.guard import fingerprint, reference, stock
from dnc._util import walks

Provenance = dict[str, Any]
_STEPS = 16
_TOLERANCE = 1e-3  # of float32 results from another processor, or another version of JAX
_outputs_by_digest: dict[str, list[float]] = {}


def _models_in(value: Any, path: str = "") -> Iterator[tuple[str, ModelConfig]]:
    """Yields a model and the models in its fields, under paths such as "" and "/layers/0"."""
    if isinstance(value, ModelConfig):
        yield path, value
        for field in dataclasses.fields(value):
            yield from _models_in(getattr(value, field.name), f"{path}/{field.name}")
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _models_in(item, f"{path}/{index}")


def _with_settings(value: Any, stored: Any) -> Any:
    """Returns a model and its parts with their stored numbers, so that only code can differ."""
    if isinstance(value, ModelConfig) and isinstance(stored, dict):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        kept = {n: _with_settings(getattr(value, n), stored[n]) for n in names if n in stored}
        return dataclasses.replace(value, **kept)
    if isinstance(value, tuple) and isinstance(stored, tuple) and any(_models_in(value)):
        return (*map(_with_settings, value, stored), *value[len(stored) :])
    return stored if isinstance(value, numbers.Real) and isinstance(stored, int | float) else value


def _describe_class(kind: Any) -> dict[str, str]:
    """Returns a stock model's name, or the name and the module of any other class."""
    if kind in MODELS.values():
        return {"name": kind.name}
    return {"name": kind.__name__, "module": kind.__module__}


def class_names(config: ModelConfig) -> dict[str, str]:
    """Returns the name of the class of a model and of each of its parts, by path."""
    return {path: _describe_class(type(model))["name"] for path, model in _models_in(config)}


def find_classes(described: dict[str, Any]) -> list[type[ModelConfig]]:
    """Returns this process's classes of that name, likeliest first. Nothing is imported."""
    name = described["name"]
    if name in MODELS and "module" not in described:
        return [MODELS[name]]
    named = [
        k for k in walks.subclasses(ModelConfig) if k.__name__ == name and k not in MODELS.values()
    ]
    return sorted(reversed(named), key=lambda kind: kind.__module__ != described.get("module"))


@functools.cache
def _package_hash() -> str:
    """Returns a hash of all the package's code that a model's trace may pass through."""
    runtime = (file.read_bytes() for file in sorted(Path(running.__file__).parent.rglob("*.py")))
    models = str(sorted(reference.FILE_HASHES.items())).encode()
    return hashlib.sha256(b"".join([models, *runtime])).hexdigest()[:16]


def _outputs(config: ModelConfig, params: Any, inputs: Any, key: Any = None) -> Any:
    lengths = np.array([_STEPS - 3], np.int32)
    inputs = inputs.argmax(-1) if config.has_token_embedding else inputs * _STEPS**0.5
    return running.apply(config, params, inputs, lengths, "jax", key=key)


def _digest(config: ModelConfig, *types: Any) -> str:
    """Returns a digest of each way in which the package calls a model, if the model allows it."""

    def training(params: Any, inputs: Any) -> Any:
        loss = jax.value_and_grad(lambda p: _outputs(config, p, inputs, jax.random.key(0)).sum())
        return loss(params)

    def carrying(params: Any, inputs: Any) -> Any:
        state = running.initial_state(config, params, batch_size=1)
        resets = inputs[..., 0] > 0
        return running.apply_with_state(
            config, params, inputs, state=state, resets=resets, kernel="jax"
        )

    def stepping(params: Any, inputs: Any) -> Any:
        return running.step(config, params, running.initial_state(config, params), inputs[0, 0])

    digests = [fingerprint.digest(jax.make_jaxpr(functools.partial(_outputs, config))(*types))]
    for call in training, carrying, stepping:
        with contextlib.suppress(Exception):
            digests.append(fingerprint.digest(jax.make_jaxpr(call)(*types)))
    return " ".join(digests)


def _few_outputs(config: ModelConfig, *types: Any) -> list[float]:
    mixing = jax.ShapeDtypeStruct((config.output_size, 2), np.float32)
    params, inputs, mixing = fingerprint.fixed_values((*types, mixing))
    outputs = jax.jit(functools.partial(_outputs, config))
    found = np.asarray(outputs(params, inputs), np.float32)
    if not np.isfinite(found).all():  # a parameter such as a variance must be positive
        found = np.asarray(outputs(*jax.tree.map(np.abs, (params, inputs))), np.float32)
    return (found @ mixing).ravel().tolist()


def _signature(config: ModelConfig) -> dict[str, Any]:
    """Returns the digest of a model's trace, what else that depends on, and some outputs."""
    software = jax.__version__, jax.default_backend(), jax.dtypes.canonicalize_dtype(float)
    with jax.enable_x64(False), jax.default_device("cpu"), jax.default_matmul_precision("highest"):
        inputs = jax.ShapeDtypeStruct((1, _STEPS, config.input_size), np.float32)
        digest = _digest(config, params := shapes.of_params(config), inputs)
        if digest not in _outputs_by_digest:
            _outputs_by_digest[digest] = _few_outputs(config, params, inputs)
    return {
        "software": " ".join(map(str, (*software, _package_hash()))),
        "digest": digest,
        "outputs": _outputs_by_digest[digest],
    }


def _try_signature(config: ModelConfig, settings: Any = None) -> dict[str, Any] | None:
    try:
        return _signature(_with_settings(config, settings))
    except Exception:  # a user's model may refuse these steps, and must be saved all the same
        return None


def _changes(config: ModelConfig) -> list[str]:
    """Says how the package's equations were changed, for each that the model may use."""
    bases = (base for _, part in _models_in(config) for base in stock.used_by(part))
    changes = {reference.change_to(base) for base in bases if reference.results(base)}
    if type(config) not in stock.MODULES:  # it may call any of the package's functions
        changes |= {f"{name} was replaced" for name in stock.replaced()}
    return sorted(filter(None, changes))


def _recorded_results(config: ModelConfig) -> reference.Results | None:
    """Returns an unchanged stock model's results, which are known without running it."""
    is_unchanged = stock.is_stock(config) and not _changes(config)
    return reference.results(type(config)) if is_unchanged else None


def record(config: ModelConfig) -> Provenance:
    """Returns the classes of a model and of its parts, and what they compute."""
    classes = {path: _describe_class(type(model)) for path, model in _models_in(config)}
    if results := _recorded_results(config):
        return {"classes": classes, "results": results}
    found: Provenance = {"classes": classes, "changes": _changes(config)}
    if signature := _try_signature(config):
        found["signature"] = signature
    return found


def _same_outputs(kept: list[float], now: list[float]) -> bool:
    scale = np.abs(np.nan_to_num(kept)).max()
    return np.allclose(now, kept, 0, _TOLERANCE * scale, equal_nan=True)


def difference(kept: Provenance, config: ModelConfig, settings: Any, classes: bool) -> str | None:
    """Says how a model's equations differ from those that were recorded, if they do.

    `settings` are the stored model's. Without `classes`, a user vouches for their own code, and
    only a change to the package's equations counts.
    """
    changes = _changes(config)
    here = f"in this process {changes[0]}" if changes else None
    if "replaced" in kept:
        parts = dict(_models_in(config)) if classes else {}
        return source_digests.difference(kept, parts, here)
    if "results" in kept:
        name = kept["classes"][""]["name"]
        if name in MODELS and not reference.agrees(MODELS[name], kept["results"]):
            return f"the package's {name} has changed since"
        return here
    kept_changes = kept.get("changes", [])
    there = f"in training {kept_changes[0]}" if kept_changes else None
    if "signature" not in kept:
        return None if kept_changes == changes else there or here
    if not (classes or here or there):
        return None
    old, new = kept["signature"], _try_signature(config, settings)
    if new is None:
        return f"{type(config).__name__} fails on the steps that it ran in training"
    if new["digest"] == old["digest"]:
        return None
    # Other software traces the same equations differently, so there the outputs decide.
    outputs_decide = new["software"] != old["software"] and kept_changes == changes
    if outputs_decide and _same_outputs(old["outputs"], new["outputs"]):
        return None
    return there or here or f"{type(config).__name__} computes something else"
