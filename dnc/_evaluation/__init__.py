"""Scoring a trained model, predicting with it, and generating from it."""
