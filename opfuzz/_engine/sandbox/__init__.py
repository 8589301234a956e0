"""The child process in which the op runs, and how a worker controls it."""
