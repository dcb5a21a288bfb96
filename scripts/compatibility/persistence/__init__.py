"""Transfers data between Ringside, Redis and Valkey through RDB files, AOFs and DUMP payloads."""
