"""How much a leak tells, and how many measurements an attack would need."""
