"""Plain data and errors that every other package shares."""
