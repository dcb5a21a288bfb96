"""Tunes a host for low latency, and compares server settings."""
