"""What the supervisor does: it plans the jobs, and gathers their replies."""
