"""Types, formats and rules of batonlog. Nothing here does I/O or reads a clock."""
