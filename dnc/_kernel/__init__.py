"""The fused CPU kernel. It takes arrays and sizes, and knows no model's Python."""
