"""A property-based fuzzer for GPU ops.

The public interface is the `opfuzz` command, the spec format and the JSON reports. Modules whose
names start with an underscore are private and change without notice.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
