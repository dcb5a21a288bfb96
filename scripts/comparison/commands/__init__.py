"""The implementation of scripts/compare-commands."""
