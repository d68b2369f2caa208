"""The contracts that plugins are written against."""
