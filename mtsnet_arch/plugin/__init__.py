"""The only code that imports BasicSR."""
