"""The `job` that a handler gets, with its steps and its log."""
