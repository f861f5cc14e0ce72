"""Forms: the few shapes into which every family puts its models, each with its algorithms."""
