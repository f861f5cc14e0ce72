"""Random effects: experiments that share a model, and each draw some of its parameters anew."""
