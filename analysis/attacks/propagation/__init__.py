"""Belief propagation on factor graphs. See docs/guides/belief-propagation.md."""
