"""Between two fixations: inhibition of return, and whether the search continues."""

from collections.abc import Sequence

import numpy as np

from visattn.model.front_end.receptive_fields import get_cell_centre
from visattn.model.parameters import Parameters
from visattn.model.trials import readout


def make_inhibition_of_return_mask(fefm: np.ndarray, radius_px: float) -> np.ndarray:
    """Return which cells lie within `radius_px` of the landing position."""
    y, x = readout.find_landing_position(fefm)
    rows, columns = get_cell_centre(np.indices(fefm.shape))
    is_near = np.hypot(rows - y, columns - x) <= radius_px
    is_near[readout.find_peak(fefm)] = True
    return is_near


def should_continue_search(
    recognition: np.ndarray,
    figure: np.ndarray | None,
    targets: Sequence[int],
    cell: tuple[int, int],
    is_visited: np.ndarray,
    parameters: Parameters,
) -> bool:
    """Return whether an unvisited location deserves a saccade, after a failed one to `cell`.

    If another object clearly fits better at `cell`, any candidate does. If it may be a poorly seen
    target, only a candidate with clearly more evidence does.
    """
    if not targets:
        return False
    scan, criteria = parameters.scan, parameters.readout
    fit, _, evidence = readout.compute_evidence(recognition, figure, targets, criteria)
    foveal = readout.pool_foveal_responses(recognition, cell, criteria)
    foveal_figure = None if figure is None else figure[cell]
    _, foveal_lead, foveal_evidence = readout.compute_evidence(
        foveal, foveal_figure, targets, criteria
    )
    is_candidate = ~is_visited & (fit >= scan.least_fit)
    if foveal_lead > -scan.doubt:
        is_candidate &= evidence > foveal_evidence + scan.doubt
    return bool(is_candidate.any())
