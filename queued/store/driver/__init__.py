"""Connections, and the sessions that run operations over them."""
