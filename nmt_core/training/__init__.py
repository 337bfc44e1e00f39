"""From prepared data to a bundle."""
