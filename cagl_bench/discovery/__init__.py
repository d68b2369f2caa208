"""Inferring contexts from the class labels alone, for the audit, the algorithms and the blind rule."""
