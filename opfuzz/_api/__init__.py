"""The Python API, which `opfuzz` exports."""
