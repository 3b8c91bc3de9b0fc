"""The worker processes. Nothing here knows of queues or of the database."""
