"""The Chomsky-hierarchy suite (Deletang et al. 2023), with a file for each level."""
