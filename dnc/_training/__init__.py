"""The trainer. `train.py` puts its parts together."""
