"""The operations that read and change jobs, claims, leases and pauses."""
