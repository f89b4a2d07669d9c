"""Tasks made of a user's data, and the record of what was held out."""
