"""What the generator needs to know of each instruction set."""
