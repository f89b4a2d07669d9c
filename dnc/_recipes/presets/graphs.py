"""Presets of the graph tasks."""

from typing import Any

from dnc import tasks
from dnc.tasks.graphs.base import GraphTask

_SHARED: dict[str, Any] = dict(
    hidden_size=192,
    optimizer="soap",
    base_learning_rate=3e-3,
    warmup_iterations=100,
    weight_decay=0.01,
    max_grad_norm=3,
    most_workers=1,
    batch_tokens=3072,
    curriculum=True,
    curriculum_accuracy=0.8,
    curriculum_review=0.1,
    early_stop=False,
    memory_size=128,
    word_size=48,
    num_read_heads=2,
)
_LONG_RUN: dict[str, Any] = dict(num_training_iterations=25_000, decay_iterations=25_000)


def _presets(
    task: type[GraphTask],
    for_all: dict[str, Any],
    for_dnc: dict[str, Any],
    for_paper: dict[str, Any],
) -> dict[str, Any]:
    """Returns a graph task's presets. The paper's has the ranges of its last lesson."""
    ranges = task.curricula["paper"][-1]
    return {
        "default": {
            "all": _SHARED | _LONG_RUN | for_all,
            "dnc": dict(masked_lookup=True, layer_norm=True, grow_memory=True) | for_dnc,
            "ntm": dict(grow_memory=True),
        },
        "paper": {"all": ranges | dict(lessons="paper") | _LONG_RUN | for_paper},
    }


PRESETS: dict[type, Any] = {
    tasks.Traversal: _presets(
        tasks.Traversal,
        for_all=dict(
            max_length=12,
            curriculum_accuracy=0.9,
            num_training_iterations=3500,
            decay_iterations=3500,
        ),
        # An LSTM learns to hold short walks itself, and is then slow to move them to the memory.
        for_dnc=dict(controller="feedforward"),
        for_paper=dict(memory_size=256),
    ),
    tasks.ShortestPath: _presets(
        tasks.ShortestPath,
        for_all=dict(
            hint_weight=0.3,
            hidden_size=256,
            word_size=64,
            num_read_heads=4,
            base_learning_rate=4e-3,
            curriculum_accuracy=0.65,
            curriculum_review=0.2,
            report_interval=400,
            report_sequences=256,
            num_training_iterations=24_000,
            decay_iterations=24_000,
        ),
        for_dnc=dict(controller="feedforward", temporal_links=False),
        for_paper=dict(hint_weight=0, curriculum_accuracy=0.8, curriculum_review=0),
    ),
    tasks.Inference: _presets(
        tasks.Inference,
        for_all=dict(
            start="plain",
            base_learning_rate=4e-3,
            batch_tokens=2560,
            curriculum_accuracy=0.65,
            report_interval=200,
            num_training_iterations=28_000,
            decay_iterations=28_000,
        ),
        for_dnc=dict(temporal_links=False),
        for_paper=dict(curriculum_accuracy=0.9),
    ),
}
