"""All access to PostgreSQL. Each operation is a generator of statements, which a session runs."""
