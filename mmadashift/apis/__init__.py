"""What the commands do with a prepared config: train, test, predict, export and convert."""
