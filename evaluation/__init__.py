"""Whole evaluations: the config, the workflow that joins the parts, and the report."""

import lazy_loader

# The public names are in __init__.pyi. A t-test should not wait for the drivers to be imported.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
