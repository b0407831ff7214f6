"""The battery of Goodwill, Jun, Jaffe and Rohatgi (2011), under one threshold.

See docs/guides/tvla.md.
"""
