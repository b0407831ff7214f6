"""The exact NI and SNI check: wires as polynomials, the search over them, and its verdict."""
