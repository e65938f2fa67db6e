"""Makes an optimiser take a few launches and no wait, whatever its config says."""
