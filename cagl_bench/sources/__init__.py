"""Finding, downloading, decoding and caching data."""
