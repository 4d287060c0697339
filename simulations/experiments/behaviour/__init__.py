"""Experiments on response times."""
