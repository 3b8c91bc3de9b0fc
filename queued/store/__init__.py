"""Every line of SQL. Each operation is a generator of statements, which a session runs."""
