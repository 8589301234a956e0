"""Saved cases. Only this package knows their format, which docs/corpus.md describes."""
