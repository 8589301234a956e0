"""Runs the op on its device, and the reference on the CPU. Only this package knows devices."""
