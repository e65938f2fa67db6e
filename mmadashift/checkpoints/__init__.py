"""Reading checkpoints, and checking them against a model."""
