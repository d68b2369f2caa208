"""Finding a shortcut in a folder of pictures, and training a model that does not take it."""
