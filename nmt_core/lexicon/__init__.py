"""What translates what, learned from the training pairs by word alignment."""
