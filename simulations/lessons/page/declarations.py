"""The model's equations, projections and source code, read from the objects that run."""

import inspect
from collections.abc import Callable
from typing import Any

import marimo as mo
from brian2.utils.stringtools import get_identifiers

from visattn.model.circuit import Circuit
from visattn.populations.projection import Projection
from visattn.simulations.lessons.page.markup import render_code, render_details

# A trial changes these constants while it runs, so the values in the circuit do not describe it.
_EPOCH_CONSTANT_DESCRIPTIONS = {
    "onset": "when the scene appears",
    "release_onset": "when a scene is visible and fixation is not held; in a search, its onset",
    "fixation_hold": "1 while fixation is held, otherwise 0; in a search, always 0",
    "cue_visible": "1 while a target cue is shown, otherwise 0; in a search, always 1",
}


def arrows(circuit: Circuit) -> dict[str, Projection]:
    """List a circuit's projections, with a label for each.

    Parameters
    ----------
    circuit : Circuit
        The attribute `circuit` of the result of `Cortex.look`.

    Returns
    -------
    dict[str, Projection]
        The projections, by labels of the form "name: source → target".

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> circuit = visattn.Cortex("memory.nc").look("left.png", "right.png").circuit
    >>> "signal_3b: fefv_s → fefm.suppression" in page.arrows(circuit)
    True
    """
    return {_format_label(projection): projection for projection in circuit.projections.values()}


def equations(circuit: Circuit, *areas: str, collapsed: bool = False) -> mo.Html:
    """Show the equations, events, constants and inputs of areas, read from their Brian2 objects.

    Parameters
    ----------
    circuit : Circuit
        The attribute `circuit` of the result of `Cortex.look`.
    *areas : str
        The names of the areas.
    collapsed : bool, default False
        Whether the sections are initially collapsed.

    Returns
    -------
    marimo.Html
        One collapsible section per area.

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> circuit = visattn.Cortex("memory.nc").look("left.png", "right.png").circuit
    >>> "dr/dt" in page.equations(circuit, "fefm").text
    True
    """
    return mo.vstack(
        [
            render_details(
                name, render_code(_format_declaration(circuit, name)), is_open=not collapsed
            )
            for name in areas
        ]
    )


def source(function: Callable[..., Any], *, collapsed: bool = False) -> mo.Html:
    """Show a function's source code, for a part of the model that is not a differential equation.

    Parameters
    ----------
    function : callable
        A function that is defined in a Python file.
    collapsed : bool, default False
        Whether the section is initially collapsed.

    Returns
    -------
    marimo.Html
        A collapsible section.

    Examples
    --------
    >>> from visattn.simulations.lessons import page
    >>> "def colour_of" in page.source(visattn.plots.colour_of).text
    True
    """
    return render_details(
        function.__name__, render_code(inspect.getsource(function)), is_open=not collapsed
    )


def _format_label(projection: Projection) -> str:
    source_name = str(projection.source).removesuffix(".r")
    return f"{projection.name}: {source_name} → {projection.target}"


def _format_declaration(circuit: Circuit, name: str) -> str:
    """Format an area's equations, events, constants and input projections as text."""
    area = circuit[name]
    lines = [str(equation) for equation in area.user_equations.values()]
    for event, condition in area.events.items():
        event_code = area.event_codes.get(event, "").replace("\n", "; ")
        lines.append(f"{event} when {condition}{event_code and f', then {event_code}'}")
    identifiers = get_identifiers(" ".join(lines))
    used_names = [key for key in area.namespace if key in identifiers]
    constants = ", ".join(
        f"{key} = {area.namespace[key]}"
        for key in used_names
        if key not in _EPOCH_CONSTANT_DESCRIPTIONS
    )
    descriptions = [
        f"# {key}: {text}"
        for key, text in _EPOCH_CONSTANT_DESCRIPTIONS.items()
        if key in used_names
    ]
    inputs = [
        f"# {label}" + ("" if projection.weight in (None, 1) else f", times {projection.weight:g}")
        for label, projection in arrows(circuit).items()
        if projection.target.area.name == name
    ]
    return "\n\n".join(
        filter(None, ["\n".join(lines), constants, "\n".join(descriptions + inputs)])
    )
