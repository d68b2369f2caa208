"""The user's labelled files as a list of examples: listings, units, copies and splits."""
