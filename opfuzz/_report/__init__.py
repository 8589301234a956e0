"""Turns events and results into text and JSON."""
