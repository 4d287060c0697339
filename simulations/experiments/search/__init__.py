"""Experiments on object search in scenes."""
