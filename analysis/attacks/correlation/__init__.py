"""Correlation power analysis, of orders 1 and 2. See docs/guides/cpa.md."""
