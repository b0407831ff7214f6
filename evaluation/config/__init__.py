"""The whole config: its sections, how it is read, and what the daemon admits of it."""
