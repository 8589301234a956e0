"""Makes a failing case small and simple, then finds out what the failure depends on.

`stages` shrinks, with the passes in `structure` and `values`. `diagnose`, `describe` and
`other_dtypes` then run further cases around the result, to write the report's hints.
"""
