"""The schema, grants and tokens."""
