extends: selective_scan
op: mamba_scan.py:good
