"""What queued's processes say to each other. It uses the standard library alone, back to 3.9."""

# Marks every process that a daemon's jobs start, so that they can be found after it has died.
DAEMON_MARKER = "QUEUED_DAEMON"
