"""The workers, and the pools that hand them jobs."""
