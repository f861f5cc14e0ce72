"""The routines behind the nodes that are `solved`: matrix exponentials, and a stiff solver."""
