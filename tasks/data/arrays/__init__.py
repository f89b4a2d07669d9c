"""A user's own sequences, from arrays or from an .npz file."""
