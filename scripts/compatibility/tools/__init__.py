"""Tests operator tools and config files that were written for Redis."""
