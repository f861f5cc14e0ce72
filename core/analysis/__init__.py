"""What is said about a model once its values are known."""
