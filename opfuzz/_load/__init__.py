"""Reads a spec file. It stands above the checks, as each of them reads its own keys."""
