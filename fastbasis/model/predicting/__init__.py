"""The mean at new rows: its programs and their shortcuts, and the calls that build on them."""
