"""The measurements behind the sections of two long pages: performance and sparse."""
