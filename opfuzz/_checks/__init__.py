"""The checks. Each module or package here defines one, apart from `common` and `registry`."""
