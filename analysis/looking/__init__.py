"""A first look at a trace set, before any test."""
