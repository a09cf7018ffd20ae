"""Compiled loops and the policy that runs them. Nothing here knows about bases or models."""
