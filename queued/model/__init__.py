"""Jobs, their options and their outcomes, as values and rules with no I/O."""
