"""Tests Ringside as a primary and as a replica, with Redis, Valkey, Sentinel and twemproxy."""
