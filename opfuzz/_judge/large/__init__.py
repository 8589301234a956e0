"""Judges a case that is too large for the rounding rule to probe all of it.

`axes` finds where the reference can be cut, and `plan` what each cut costs. `screen` compares every
element cheaply. `sliced` applies the whole rule to sampled slices, and to those that look worst.
"""
