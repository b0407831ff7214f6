"""Linear regression on the bits of a known variable. See docs/regression.md."""
