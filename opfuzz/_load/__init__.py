"""Loads a spec file. This package is above the checks, because each check reads its own keys."""
