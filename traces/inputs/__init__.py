"""From what a user names to one trace set: files, their arrays, columns and groups."""
