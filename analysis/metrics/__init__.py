"""How much a known variable leaks: its SNR, the weights of its bits, and models of its classes."""
