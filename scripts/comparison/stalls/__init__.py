"""Compares how long heavy commands delay other clients."""
