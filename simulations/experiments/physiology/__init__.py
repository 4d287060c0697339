"""Experiments on the responses of single cells."""
