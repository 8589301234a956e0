"""The distributions that draws should follow, and the statistics that test them."""
