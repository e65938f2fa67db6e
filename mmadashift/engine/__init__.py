"""Running the three tasks: runner, losses, metrics and prediction."""
