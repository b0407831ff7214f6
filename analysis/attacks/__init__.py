"""Key recovery by correlation analysis. See docs/cpa.md."""
