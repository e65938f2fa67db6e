"""Speed and memory against the stock activation."""
