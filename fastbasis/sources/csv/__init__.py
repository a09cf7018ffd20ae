"""Delimited text files: their options, their layout, and the parsing of their lines."""
