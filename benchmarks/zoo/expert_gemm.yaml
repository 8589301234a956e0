extends: grouped_gemm
op: expert_gemm.py:good
