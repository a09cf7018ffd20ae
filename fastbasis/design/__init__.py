"""The design matrix of a resolved basis, in a well-conditioned working form."""
