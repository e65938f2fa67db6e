"""A model and its preprocessing as plain data, which lets a checkpoint do without its config."""
