"""The whole config: its sections, and how it is read."""
