"""Presets of the tasks that read a user's files."""

from typing import Any

from dnc import tasks

PRESETS: dict[type, Any] = {
    tasks.Arrays: {},  # the general recipe would go on long after it had learned them by heart
    tasks.ArrayFile: {
        "default": {
            "all": dict(
                start="plain", optimizer="adam", num_training_iterations=5000, num_read_heads=2
            )
        }
    },
    tasks.Table: {
        "default": {
            "all": dict(
                start="plain",
                hidden_size=32,
                word_size=8,
                num_read_heads=2,
                clip_value=0,
                batch_size=32,
                optimizer="adam",
                weight_decay=0.3,
                max_grad_norm=1,
                num_training_iterations=1000,
                decay_iterations=1000,
                report_sequences=1024,
            )
        }
    },
    tasks.Text: {
        "default": {
            "all": dict(
                start="plain",
                token_embedding_size=32,
                hidden_size=128,
                memory_size=16,
                word_size=16,
                num_read_heads=2,
                chunk_length=50,
                optimizer="adam",
                base_learning_rate=0.01,
                weight_decay=0.05,
                num_training_iterations=5000,
                decay_iterations=5000,
                report_interval=200,
                report_sequences=16,
            )
        }
    },
}
