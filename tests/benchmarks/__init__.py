"""Benchmarks of queued, alone and beside its peers. `make bench ARGS=--help` lists the options."""
