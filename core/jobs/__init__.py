"""A job as runs that advance in slices and resume from checkpoints."""
