"""Presets of the NTM paper's tasks and of MQAR."""

from typing import Any

from dnc import tasks
from dnc._recipes.presets.chomsky import TAPE

_SPARSE_COPY = dict(
    hidden_size=64,
    num_read_heads=1,
    batch_size=16,
    base_learning_rate=0.01,
    max_grad_norm=1,
    most_workers=1,
)
_SPARSE_RECALL = dict(
    hidden_size=64,
    memory_size=1024,
    num_read_heads=1,
    num_neighbours=8,
    bypass_dropout=0.3,
    optimizer="muon",
    base_learning_rate=5e-3,
    most_workers=1,
)
_SPARSE_LONG_RECALL = dict(hidden_size=96, word_size=64, memory_size=2**20, bypass_dropout=0.0)

PRESETS: dict[type, Any] = {
    tasks.Copy: {
        "default": {
            "all": dict(
                start="plain", optimizer="adam", batch_size=4, hidden_size=100, word_size=20
            ),
            # A DNC that nearly fills its memory in training copes best with a larger one.
            "dnc": dict(
                hidden_size=64,
                memory_size=22,
                num_read_heads=1,
                base_learning_rate=0.01,
                max_grad_norm=1,
                shrink_batch=True,
            ),
            # At higher rates the NTM learns sooner, but copies long sequences less well.
            "ntm": dict(memory_size=128, base_learning_rate=2e-3),
            # With no links to follow, SAM must learn keys that tell each vector's place.
            "sam": _SPARSE_COPY
            | dict(num_neighbours=8, layer_norm=True, optimizer="muon", decay_iterations=3000),
            "sdnc": _SPARSE_COPY,
        },
        "paper": {},
        "long": {"ntm": TAPE | dict(memory_size=48, word_size=12, num_read_heads=1)},
    },
    tasks.RepeatCopy: {
        "default": {
            "all": dict(start="plain"),  # as in DeepMind's code
            "dnc": dict(shrink_batch=True),
        },
        "paper": {
            "all": dict(
                num_bits=8,
                max_length=10,
                max_repeats=10,
                target_accuracy=0.995,
                optimizer="adam",
                batch_size=8,
                max_grad_norm=1,
                decay_iterations=20_000,
                num_training_iterations=40_000,
                most_workers=8,
            ),
            "dnc": dict(
                num_read_heads=1,
                layer_norm=True,
                optimizer="muon",
                base_learning_rate=0.01,
                shrink_batch=False,  # much of an update is Muon's own work
            ),
            "ntm": dict(
                hidden_size=32,
                memory_size=12,
                word_size=20,
                num_read_heads=2,
                optimizer="muon",
                base_learning_rate=0.01,
            ),
            "lstm": dict(hidden_size=128),
            "muon": dict(decay_iterations=8000, stretch_decay=True),
        },
    },
    tasks.AssociativeRecall: {
        "default": {
            "all": dict(
                start="plain",
                target_accuracy=0.995,
                optimizer="adam",
                base_learning_rate=1e-3,
                max_grad_norm=1,
                decay_iterations=20_000,
                hidden_size=100,
                memory_size=32,
                word_size=32,
                num_read_heads=2,
            ),
            "dnc": dict(layer_norm=True, optimizer="muon", base_learning_rate=3e-3),
            # With 16 workers it learned no sooner than with 8, and with 32 it failed.
            "ntm": dict(base_learning_rate=0.01, most_workers=8),
            "sam": _SPARSE_RECALL,
            "sdnc": _SPARSE_RECALL,
            "muon": dict(decay_iterations=3000, stretch_decay=True),
        },
        "paper": {},
        "long": {
            # Shorter lists would fit in the controller, which then learns to ignore the memory.
            "all": dict(
                min_items=8,
                max_items=1000,
                num_queries=64,
                doubling=True,
                curriculum=True,
                curriculum_accuracy=0.4,  # of lists with every answer right
                report_sequences=32,
                batch_size=4,
                grow_memory=True,
                memory_size=4096,
                early_stop=False,
                num_training_iterations=4000,
                most_workers=1,
            ),
            "sam": _SPARSE_LONG_RECALL,
            "sdnc": _SPARSE_LONG_RECALL,
            "muon": dict(decay_iterations=4000),
        },
    },
    tasks.NGrams: {
        "default": {
            "all": dict(
                start="plain",
                most_workers=1,
                optimizer="adam",
                batch_size=4,
                max_grad_norm=1,
                num_training_iterations=16_000,
                decay_iterations=16_000,
                memory_size=32,
                word_size=20,
                num_read_heads=1,
            ),
            "dnc": dict(
                layer_norm=True, temporal_links=False, optimizer="muon", base_learning_rate=0.01
            ),
            "ntm": dict(optimizer="muon", base_learning_rate=0.01),
        },
        "paper": {},
    },
    tasks.PrioritySort: {
        "default": {
            "all": dict(
                start="plain",
                most_workers=1,
                optimizer="adam",
                max_grad_norm=1,
                num_training_iterations=12_000,
                decay_iterations=12_000,
                hidden_size=100,
                memory_size=24,
                word_size=20,
            ),
            "dnc": dict(layer_norm=True, base_learning_rate=0.01),
            "ntm": dict(num_read_heads=2, optimizer="muon", base_learning_rate=0.03),
        },
        "paper": {},
    },
    tasks.MQAR: {
        "default": {
            "all": dict(
                token_embedding_size=64,
                tie_embedding=True,
                num_heads=1,
                memory_size=64,
                word_size=64,
                num_read_heads=1,
                num_neighbours=16,
                optimizer="soap",
                base_learning_rate=0.005,
                warmup_iterations=50,
                max_grad_norm=1,
                num_training_iterations=1200,
                decay_iterations=1200,
                most_workers=1,
            ),
            "dnc": dict(temporal_links=False),
            # Its convolution pairs a key with its value, for which attention needs another block.
            "deltanet": dict(num_layers=1),
        },
        # Its last stage spans the paper's settings, from 4 pairs in 64 tokens to 64 in 512.
        "paper": {
            "all": dict(
                vocabulary_size=8192,
                min_pairs=4,
                max_pairs=64,
                sequence_length=512,
                random_filler=False,
                memory_size=512,
                batch_tokens=2048,
                curriculum=True,
                curriculum_accuracy=0.8,
                report_interval=50,
                num_training_iterations=1400,
                decay_iterations=1400,
            ),
            "dnc": dict(memory_size=256, grow_memory=True),
            "transformer": dict(num_training_iterations=1000, decay_iterations=1000),
            # Its one matrix must hold every pair, and keys of 64 channels blur 64 pairs together.
            "deltanet": dict(
                hidden_size=128,
                token_embedding_size=128,
                base_learning_rate=0.003,
                num_training_iterations=700,
                decay_iterations=700,
            ),
        },
    },
}
