"""Leakage models of one sample: a density for each class."""
