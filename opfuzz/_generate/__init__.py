"""Specs to recipes, and recipes to cases. Only `draw` imports Hypothesis."""
