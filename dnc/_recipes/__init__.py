"""The trainer's settings, every preset, and the function that resolves them."""
