"""A modelled scope and target that speak the real wire protocols on loopback."""
