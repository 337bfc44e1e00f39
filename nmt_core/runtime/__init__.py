"""Devices, and the wrappers that make the plain path fast on them."""
