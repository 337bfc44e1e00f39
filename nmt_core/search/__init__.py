"""Finding the best translation under a model."""
