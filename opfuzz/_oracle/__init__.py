"""Tells rounding from a bug. The numbered principles are those of docs/rounding.md."""
