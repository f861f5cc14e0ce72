"""Point estimates from measured frequency responses."""
