"""Masking at any order on 32-bit ARM, with one share to a word.

The schemes are those of Goudarzi and Rivain, "How fast can higher-order masking be in software?"
(2017). One source builds for ARM state, as in the paper, and for the Cortex-M4.
"""
