"""The hooks that our runner adds, or puts in the place of mmengine's."""
