"""Keeps the kernel, the compile caches and checkpoints from standing in for changed equations.

`stock.py` sees a subclass or a function that was replaced at run time. `reference.py` sees an
edited file. `fingerprint.py` identifies any other model by what it traces to.
"""
