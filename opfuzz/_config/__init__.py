"""A run's options, wherever they are given."""
