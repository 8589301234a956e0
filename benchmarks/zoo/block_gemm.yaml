extends: fp8_block_gemm
op: block_gemm.py:good
