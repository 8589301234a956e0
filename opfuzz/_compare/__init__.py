"""Infers a spec from a reference and example inputs, for `opfuzz compare`."""
