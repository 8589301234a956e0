"""Runs kernels on Triton's interpreter as a GPU would, and checks every access of theirs."""
