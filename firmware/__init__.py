"""What runs on a board: code generators, C sources and the compiler call."""
