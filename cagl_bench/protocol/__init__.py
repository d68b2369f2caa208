"""Splits, metrics and selection rules. Nothing here loads torch."""
