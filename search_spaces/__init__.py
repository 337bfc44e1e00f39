"""What a sweep searches, and how: the space language, the shipped spaces, the sampler and the pruner."""
