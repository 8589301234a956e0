"""Shows whether a spec can fail, by judging ops that are wrong on purpose."""
