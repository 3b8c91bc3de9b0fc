"""The process that runs handlers. It uses the standard library alone, back to Python 3.9."""
