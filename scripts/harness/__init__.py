"""Helpers that all scripts share: building or installing programs, and running servers."""
