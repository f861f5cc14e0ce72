"""Methods that estimate nothing: they use a model whose values are given."""
