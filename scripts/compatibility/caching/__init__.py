"""Tests the client-side caches of redis-py and node-redis."""
