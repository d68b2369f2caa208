"""Folders and manifests of pictures as data sets."""
