"""What a comparison found: summaries over seeds, their uncertainty, and tables."""
