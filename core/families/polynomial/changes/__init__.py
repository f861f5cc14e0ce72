"""Polynomial models of the changes in the signals: from rest, or from row to row under a drift."""
