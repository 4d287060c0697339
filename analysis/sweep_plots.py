"""The documented import path of the sweep plots, which are defined in `plots.sweeps`."""

from visattn.analysis.plots.sweeps import plot_accuracy, plot_latency

__all__ = ["plot_accuracy", "plot_latency"]
