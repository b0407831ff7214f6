"""An upper limit on what one share leaks, from all samples of unmasked traces."""
