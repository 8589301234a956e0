"""Writes a case as a script that needs only torch and the op."""
