"""Checks Ringside against programs and tests that were written for Redis."""
