"""What differs between processors: how an instruction is decoded, lowered and timed."""
