"""What the environment says. It needs neither torch nor Triton."""

import os


def is_interpreting() -> bool:
    """Whether Triton's kernels run on its interpreter."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
