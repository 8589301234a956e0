"""Tells rounding from a bug. docs/rounding.md states the principles that this room follows."""
