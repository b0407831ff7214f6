"""The workflow behind `emulate`: from machine code to the instructions that leak."""
