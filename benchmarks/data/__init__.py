"""Labelling and splitting."""
