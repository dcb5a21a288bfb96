"""Compares full sync time and the CPU cost of a replica to its primary."""
