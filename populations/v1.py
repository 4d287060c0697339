"""V1: orientation, local contrast, colour and binocular disparity.

Nothing feeds back to V1, so its rates are computed once per scene and then held constant. A signed
rate represents a pair of cells, such as ON minus OFF. `visattn.model.front_end.v1_filters` computes
the rates from images.

The area `v1` has the monocular form cells. Its planes are, in order:

- one per orientation, starting with vertical edges;
- local contrast of luminance;
- local contrast of edge energy;
- luminance;
- red-green and yellow-blue, which are 0 for a grey image.

The area `v1_disparity` has the binocular cells. Plane k prefers points that lie
k - `disparity.limit` px further left in the right image.
"""

import numpy as np

EQUATIONS = "r : 1 (constant)"

FORM_STRIDE_PX = 3  # distance between adjacent cells
DISPARITY_STRIDE_PX = 6
COLOUR_CHANNEL_COUNT = 2  # the last planes of `v1`


def get_preferred_disparity(rates: np.ndarray) -> np.ndarray:
    """Return the disparity in px of the most active binocular cell at each location."""
    return rates.argmax(axis=0) - len(rates) // 2
