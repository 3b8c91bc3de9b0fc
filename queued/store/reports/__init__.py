"""What the command line, the dashboard and the metrics show."""
