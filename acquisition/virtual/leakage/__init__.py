"""What the virtual target computes, and the traces that a probe on it would give."""
