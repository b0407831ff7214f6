"""`leakgauge view`: traces and results in a browser. See docs/guides/viewer.md."""
