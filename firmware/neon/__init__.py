"""Masked AES-128 for ARMv7-A with NEON, with all shares of a value in one register."""

from .aes import PROFILES, VARIANTS, generate
