"""The documented import path of `plots.scores`, for users' experiment scripts."""

from visattn.analysis.plots.scores import draw_rates

__all__ = ["draw_rates"]
