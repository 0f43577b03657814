"""Inputs and baselines that benchmarks and tests share. Nothing here measures."""
