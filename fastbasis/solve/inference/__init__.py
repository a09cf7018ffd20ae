"""What a solution leaves uncertain or undetermined, and the test that a term is zero."""
