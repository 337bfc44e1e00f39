"""Phrase-based translation (Koehn et al., 2003), the system that neural models replaced. Numba runs its loops."""
