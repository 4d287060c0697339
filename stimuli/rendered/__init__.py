"""Rendered objects and backgrounds."""
