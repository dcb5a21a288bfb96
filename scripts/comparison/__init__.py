"""Benchmarks of Ringside, Redis and Valkey. `rows.py` defines the rows and targets of `scripts/compare`."""
