"""Runs the op and the checks on one case, and gives the verdict."""
