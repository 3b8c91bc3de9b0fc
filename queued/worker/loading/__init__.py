"""Finds and checks the application's code."""
