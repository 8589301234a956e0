"""Every hook into Triton. Other packages use only `hooks` and `launches`, which need no Triton."""
