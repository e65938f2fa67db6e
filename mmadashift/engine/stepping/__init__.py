"""The training step that never waits for the card, and its replay as CUDA graphs."""
