"""What a random op may draw, and how often. docs/samplers.md gives the method."""
