"""What lets daemons share a database: the lease, and the recovery of dead daemons' jobs."""
