"""Saved files: the archive, the documents in it, their checks, and the earlier formats."""
