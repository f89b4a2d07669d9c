"""The DNC paper's three graph tasks, and what they share."""
