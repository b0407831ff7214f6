"""Packaged configs for whole evaluations. `leakgauge configs` lists them."""
