"""Plots of runs and memories.

Each function draws into the Matplotlib axes `ax` and returns them. If `ax` is omitted, it creates a
pyplot figure, which `plt.show()` or a notebook displays. `animate` writes a GIF instead.
"""

from visattn.analysis.plots.animation import animate
from visattn.analysis.plots.cells import v1_tuning, views
from visattn.analysis.plots.diagram import circuit
from visattn.analysis.plots.maps import area, scene
from visattn.analysis.plots.style import AREA_COLOURS, colour_of
from visattn.analysis.plots.summary import comparison
from visattn.analysis.plots.time_series import latencies, psth, raster, time_courses

__all__ = [
    "AREA_COLOURS",
    "animate",
    "area",
    "circuit",
    "colour_of",
    "comparison",
    "latencies",
    "psth",
    "raster",
    "scene",
    "time_courses",
    "v1_tuning",
    "views",
]
