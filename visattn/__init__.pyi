from .analysis import plots
from .analysis.attention import Attention
from .analysis.findings import Findings
from .analysis.run import Run, Saccade
from .analysis.runs import Runs
from .analysis.sweep import Sweep
from .errors import VisattnError, VisattnWarning
from .model.cortex import Cortex
from .model.example import from_example
from .model.feedback import Maps, Source
from .model.learning.training import learn
from .model.licnn.attention import LICNN
from .model.licnn.head import Head
from .model.licnn.saliency import Saliency
from .model.licnn.source import LICNNFeedback
from .model.memory import Memory
from .model.networks.backbone import Backbone
from .model.parameters import LearningParameters, Parameters
from .model.trials.runner import search_batch
from .model.trials.trial import Trial
from .simulations.catalogue import experiment
from .simulations.demo import demo
from .simulations.export import export
from .simulations.plotting import plot
from .simulations.sweeps import sweep
from .simulations.table import search_table
from .simulations.v1_tuning import measure_v1

__all__ = [
    "LICNN",
    "Attention",
    "Backbone",
    "Cortex",
    "Findings",
    "Head",
    "LICNNFeedback",
    "LearningParameters",
    "Maps",
    "Memory",
    "Parameters",
    "Run",
    "Runs",
    "Saccade",
    "Saliency",
    "Source",
    "Sweep",
    "Trial",
    "VisattnError",
    "VisattnWarning",
    "demo",
    "experiment",
    "export",
    "from_example",
    "learn",
    "measure_v1",
    "plot",
    "plots",
    "search_batch",
    "search_table",
    "sweep",
]
