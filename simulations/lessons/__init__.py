"""Lessons: marimo notebooks, their stimuli, and their shared page components."""
