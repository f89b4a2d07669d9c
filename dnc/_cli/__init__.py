"""The command line: the only code that reads flags or sets JAX's options."""
