"""Presets of the Chomsky-hierarchy suite. Those for the NTM aim at far longer test sequences."""

from typing import Any

from dnc import tasks
from dnc._recipes.presets import general
from dnc.tasks.chomsky.base import FormalTask


def _fixed_budget(updates: int) -> dict[str, Any]:
    """Margins go on growing after the task is solved, so the run does not stop there."""
    return dict(num_training_iterations=updates, decay_iterations=updates, early_stop=False)


_COMMON = dict(
    start="plain",
    optimizer="soap",
    max_grad_norm=1,
    most_workers=1,
    hidden_size=32,
    report_interval=50,
    report_sequences=64,
)
# The memory does the work. A controller with no state cannot learn short sequences by heart.
TAPE = _COMMON | _fixed_budget(2000)
TAPE |= dict(
    controller="feedforward",
    tape_init=True,
    min_sharpness=1.1,
    memory_size=96,
    word_size=6,
    num_read_heads=3,
    batch_size=16,
    base_learning_rate=0.02,
    optimizer_epsilon=1e-6,
)
# A spare head blurs until it reads the memory's mean, which changes with the length and the slots.
_STRIDING_TAPE = TAPE | _fixed_budget(3000) | dict(max_shift=2, num_read_heads=2, memory_size=128)
_STRIDING_TAPE |= dict(base_learning_rate=0.01, curriculum=False)

# The controller does the work, and its memory is too small to be a rival.
_CONTROLLER = _COMMON | dict(memory_size=8, word_size=2, num_read_heads=1, base_learning_rate=0.03)
# An LSTM that can count learns a table of the counts that it has met, and not their cycle.
_AUTOMATON = _CONTROLLER | _fixed_budget(3000)
_AUTOMATON |= dict(forget_gate_offset=-6, controller_init_scale=4, batch_size=32)
_AUTOMATON |= dict(curriculum_accuracy=0.9, report_interval=100)
_WIDE_AUTOMATON = _AUTOMATON | _fixed_budget(10_000) | dict(hidden_size=64, base_learning_rate=0.01)
# Counts must neither leak nor be clipped.
_COUNTERS = _CONTROLLER | _fixed_budget(3000)
_COUNTERS |= dict(forget_gate_offset=12, clip_value=0, curriculum=False)
# The general recipe, with only the slots that the task needs.
_GENERAL = general.NTM | dict(grow_memory=False, full_memory_share=0.0)
_CYCLE = _GENERAL | _fixed_budget(6000) | dict(memory_size=48)
# Addition takes longer, and so does telling a good candidate from a bad one.
_ADDITION = _GENERAL | dict(num_training_iterations=14_000, decay_iterations=14_000)
_ADDITION |= dict(memory_size=96, trial_iterations=1500, weight_noise=0.04, target_accuracy=0.995)
# One block is enough for a state that is reflected at each 1.
_REFLECTIONS = _COMMON | _fixed_budget(2500)
_REFLECTIONS |= dict(start="ready", num_layers=1, num_heads=2, base_learning_rate=0.02)

_SUITE = dict(
    optimizer="adam",
    max_grad_norm=1,
    curriculum=True,
    curriculum_accuracy=0.8,
    memory_size=48,
    word_size=8,
    num_read_heads=2,
)


def _presets(ntm: dict[str, Any], **others: dict[str, Any]) -> dict[str, Any]:
    """Returns the presets of a task of the suite, with these settings for the NTM and others."""
    return {"default": {"all": _SUITE, "ntm": ntm, **others}, "paper": {}}


PRESETS: dict[type, Any] = {
    FormalTask: _presets(TAPE),  # for each task of the suite that is not listed below
    tasks.EvenPairs: _presets(_AUTOMATON),
    tasks.ModularArithmetic: _presets(_WIDE_AUTOMATON),
    tasks.Parity: _presets(_AUTOMATON, deltanet=_REFLECTIONS),
    tasks.CycleNavigation: _presets(_CYCLE),
    tasks.OddsFirst: _presets(_STRIDING_TAPE),
    tasks.BinaryAddition: _presets(_ADDITION),
    tasks.BucketSort: _presets(_COUNTERS),
}
