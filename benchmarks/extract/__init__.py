"""Decoding, encoding and the cache."""
