extends: ../../specs/serving/reshape_and_cache_flash.yaml
op: reshape_and_cache_flash.py:good
