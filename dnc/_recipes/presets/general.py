"""The general recipe: one for each memory model, for any task."""

from collections.abc import Mapping
from typing import Any

from dnc._models import MODELS
from dnc._recipes.fields import settable

NAME = "general"
# What a task may need in order to run at all. The general recipe takes these from its preset.
NEEDS = "token_embedding_size", "tie_embedding", "chunk_length"

_TRAINER = dict(
    optimizer="soap",
    optimizer_epsilon=1e-6,
    weight_decay=0.03,
    max_grad_norm=1,
    batch_tokens=1024,
    curriculum=True,
    curriculum_accuracy=0.8,
    curriculum_preview=0.1,
    grow_memory=True,
    report_interval=50,
    report_sequences=64,
    most_workers=1,
)
NTM = _TRAINER | dict(
    base_learning_rate=0.015,
    num_training_iterations=6000,
    decay_iterations=6000,
    cooldown_iterations=800,
    candidates=3,  # from about one in five, the controller learns to do without the memory
    weight_noise=0.07,  # or heads are only as sharp as the training lengths need
    optimizer_epsilon=4e-4,  # once gradients are tiny, it damps the batches that the noise spoils
    controller_init_scale=2,
    forget_gate_offset=-6,  # no counters: they run on past the values that training has seen
    clip_value=0,
    memory_size=1024,  # what a blurred head reads depends on the number of slots
    full_memory_share=0.06,
    word_size=6,
    num_read_heads=4,
    max_shift=2,
    min_sharpness=1.1,
)
_BY_CONTENT = _TRAINER | dict(
    base_learning_rate=0.005,
    warmup_iterations=50,
    # Margins go on growing after the task is solved, so the run does not stop there.
    num_training_iterations=8000,
    decay_iterations=8000,
    early_stop=False,
    clip_value=0,
    memory_size=128,
    full_memory_share=0.2,
    word_size=32,
    num_read_heads=2,
)
# Noise would limit the precision of real-valued outputs, and so would the epsilon that it needs.
FOR_REAL_TARGETS = dict(weight_noise=0.0, optimizer_epsilon=_TRAINER["optimizer_epsilon"])

_RECIPES: dict[str, dict[str, Any]] = {
    "ntm": NTM,
    "dnc": _BY_CONTENT,
    "sam": _BY_CONTENT,
    "sdnc": _BY_CONTENT,
}


def of(model: type) -> dict[str, Any]:
    """Returns a model's general recipe, if any. A variant keeps the defaults that it changed."""
    for name, recipe in _RECIPES.items():
        if issubclass(model, base := MODELS[name]) and model.name == name:
            defaults = {field: getattr(model, field) for field in settable(base)}
            changed = {n: value for n, value in defaults.items() if value != getattr(base, n)}
            return compatible(recipe, changed)
    return {}


def compatible(recipe: dict[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a recipe without what the settings above it replace or contradict."""
    dropped = set(above)
    if (above.get("optimizer") or recipe["optimizer"]) != recipe["optimizer"]:
        dropped.add("base_learning_rate")
    if above.get("controller", "lstm") != "lstm":
        dropped.add("forget_gate_offset")
    if above.get("chunk_length"):
        dropped |= {"batch_tokens", "curriculum", "grow_memory"}
    if above.get("curriculum_review"):
        dropped.add("curriculum_preview")
    if "target_accuracy" in above:
        dropped.add("early_stop")
    return {name: value for name, value in recipe.items() if name not in dropped}
