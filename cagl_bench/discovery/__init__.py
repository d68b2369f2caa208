"""Inferring contexts from the class labels alone.

The audit places each picture in several `views` (`placement`) and weighs the `evidence`, and it measures each
attribute's `association` with the classes. A method fits a `mixture` to its own features, and
`--selection blind` uses the `blind_score`.
"""
