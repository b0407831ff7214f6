"""Templates for each share, and the attack with them. See docs/guides/profiled-attack.md."""
