"""One run on many machines: shards that merge, and a way to run them on Dask."""
