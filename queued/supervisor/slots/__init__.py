"""The state of every claimed job. Nothing here does I/O or reads a clock."""
