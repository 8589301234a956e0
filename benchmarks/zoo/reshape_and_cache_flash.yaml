extends: reshape_and_cache_flash
op: reshape_and_cache_flash.py:good
