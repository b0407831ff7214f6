"""From the guesses' scores to the whole key's rank and search. See docs/guides/key-rank.md."""
