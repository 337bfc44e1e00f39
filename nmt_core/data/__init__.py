"""From the files users have to batches of token ids."""
