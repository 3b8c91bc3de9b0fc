"""Runs programs as handlers: once for each job, or staying for many."""
