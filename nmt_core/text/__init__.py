"""From the text that people write to sentences that a model can take, and back."""
