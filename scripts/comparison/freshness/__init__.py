"""Compares the correctness and the cost of client-side caching."""
