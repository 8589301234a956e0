"""Tells rounding from a bug, by disturbing the reference as rounding would."""
