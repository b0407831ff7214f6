"""Circuits, gadgets and their verifier. Nothing here knows a CPU."""
