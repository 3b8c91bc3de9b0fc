"""Runs attempts, one at a time or side by side on an event loop."""
