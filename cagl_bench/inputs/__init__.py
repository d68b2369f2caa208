"""The user's own data as data sets."""
