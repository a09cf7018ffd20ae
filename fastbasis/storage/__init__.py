"""Saved files: the archive, the documents in it, and the checks on their fields."""
