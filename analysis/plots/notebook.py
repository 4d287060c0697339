"""HTML representations of runs and memories, for notebooks."""

from html import escape

from matplotlib.figure import Figure

from visattn.analysis.plots.cells import MemoryLike, create_views_figure
from visattn.analysis.plots.figures import encode_data_url
from visattn.analysis.plots.style import create_frameless_figure
from visattn.analysis.plots.summary import SummaryGrid, describe_responses, describe_trial
from visattn.analysis.run import Run


def render_run_html(run: Run) -> str:
    """Render a run as HTML: a description of its responses, above its summary figure."""
    summary = SummaryGrid({"": run})
    figure, ax = create_frameless_figure(*summary.size)
    summary.draw(ax)
    return _render_html(f"{describe_trial(run)}: {'; '.join(describe_responses(run))}", figure)


def render_memory_html(memory: MemoryLike) -> str:
    """Render a memory as HTML: its object names, above a figure of its view cells."""
    caption = f"Memory of {len(memory.owners)} views: {', '.join(memory.objects)}"
    return _render_html(caption, create_views_figure(memory))


def _render_html(caption: str, figure: Figure) -> str:
    url = encode_data_url(figure)
    # The classes stop Jupyter's MathJax from parsing text between dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>'
        f'<img src="{url}" alt="{escape(caption)}" style="max-width: 100%"></div>'
    )
