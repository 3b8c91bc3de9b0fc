"""Upkeep that a pass does before it claims."""
