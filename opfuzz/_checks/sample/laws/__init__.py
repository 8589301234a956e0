"""What a random op may draw, and how often."""
