"""Brings batches from the workers to the device: seeded, packed, pinned and early."""
