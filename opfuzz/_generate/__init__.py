"""Generates cases from a spec, in two steps.

`draw` picks a recipe: sizes, scalars, seeds, and a style of values and a layout for each tensor.
`build` turns a recipe into a case, which holds the tensors. Only `draw` imports Hypothesis.

A seed must keep its cases, so the order and number of random draws in this package are fixed.
"""
