"""Benchmarks. Each runs as `python -m benchmarks.NAME`, and with --json ends in a line of named figures."""
