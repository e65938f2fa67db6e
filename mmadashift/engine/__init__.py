"""The runner: seeding, exact resume and the scaled rate. Its hooks are in `hooks`."""
