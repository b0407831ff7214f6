"""Drivers of scopes and targets, behind the interfaces in `instruments`."""
