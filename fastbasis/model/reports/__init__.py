"""What a model says about itself: its summary, its p-values and the check of its residuals."""
