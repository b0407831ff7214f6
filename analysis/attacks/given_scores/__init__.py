"""The rank of a key by scores from elsewhere. See docs/guides/key-rank.md."""
