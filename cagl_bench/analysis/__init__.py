"""Diagnostics and pictures made from data sets and finished runs."""
