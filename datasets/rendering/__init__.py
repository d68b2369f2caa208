"""Making synthetic training images from one drawing of each class."""
