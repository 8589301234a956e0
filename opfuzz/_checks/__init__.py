"""The checks, and the one function that judges a case."""
