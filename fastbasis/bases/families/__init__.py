"""The families of basis functions, one to a file."""
