"""The child process in which the op runs, and a worker's hold on it."""
