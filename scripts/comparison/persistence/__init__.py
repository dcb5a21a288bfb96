"""Compares RDB save time, RDB load time and AOF throughput."""
