"""Drives runs and replays. docs/architecture.md says which process does what."""
