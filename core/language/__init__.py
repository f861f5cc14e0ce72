"""The equation language: text to a graph of expressions, its derivatives and its values.

Nothing here loads a compiler, so the API can check equations when a job is submitted.
"""
