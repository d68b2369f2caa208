"""The one launcher."""
