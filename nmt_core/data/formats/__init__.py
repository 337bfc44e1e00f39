"""Readers of the formats that parallel text is saved in. Each yields (source, target) as written."""
