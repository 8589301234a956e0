"""Runs the op on its device. Only this package tells one kind of device from another."""
