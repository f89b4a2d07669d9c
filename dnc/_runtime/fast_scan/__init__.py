"""A scan over a batch with a cheaper derivative than `jax.lax.scan`'s."""
