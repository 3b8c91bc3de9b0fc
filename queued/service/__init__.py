"""queued as a system service: installing it, and acting as it from root's shell."""
