"""The built-in methods, one plugin a file."""
