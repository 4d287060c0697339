"""The documented import path of `plots.panels`, for users' experiment scripts."""

from visattn.analysis.plots.panels import legend, panels

__all__ = ["legend", "panels"]
