"""How a model is run: argument checks, the scan, and the choice of back end."""
