"""YAML files to validated specs. Nothing here imports torch until an expression needs it."""
