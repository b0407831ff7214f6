"""Runs machine code: an ELF in, outputs and costs out."""
