"""Turns events and results into text and JSON. Only this package prints."""
