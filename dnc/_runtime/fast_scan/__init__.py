"""`jax.lax.scan` over a batch, with a derivative that launches fewer operations on each step.

A step is small, so most of its time goes in launching operations, above all on a GPU. JAX's own
derivative adds to each weight's gradient on every step, and stores each residual with an operation
of its own. The JVP in `loop.py` takes the gradients of dense layers once, after the last step
(`dense.py`), and stores small residuals side by side (`packing.py`).

It works on the traced step, so a model's equations know nothing of it.
"""
