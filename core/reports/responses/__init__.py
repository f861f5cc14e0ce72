"""What a result says of a fit to measured frequency responses."""
