"""Trials as data, and the runner that simulates them."""
