"""Accuracy of the heads, and the cost of measuring it."""
