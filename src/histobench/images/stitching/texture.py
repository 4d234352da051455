"""Fine detail, and how far two stretches of it agree beyond chance.

Raw brightness will not do: any two borders that cross from tissue to glass at the same height correlate.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Detail = NDArray[np.float32]
_GLASS_RMS = 1.0  # grey levels. Glass has only the camera's pattern, which is the same in every tile
_HIGHEST_R = 0.98
_VALUES_OF_AN_OUTLINE = 6  # the step from glass to tissue looks the same in any tile, and so proves nothing


def detail(grey: NDArray[np.uint8], fine: float, coarse: float, axes: tuple[int, ...]) -> Detail:
    """Band-passed along `axes`, with the same contrast wherever there is tissue and none on glass."""
    values = grey.astype(np.float32)
    band = ndimage.gaussian_filter(values, fine, axes=axes) - ndimage.gaussian_filter(values, coarse, axes=axes)
    power = ndimage.uniform_filter(band * band, int(6 * coarse) | 1, axes=axes)
    rms = np.sqrt(np.maximum(power, _GLASS_RMS**2))
    return band / rms * np.minimum(rms / _GLASS_RMS - 1, 1)


def correlation(a: Detail, b: Detail) -> float:
    scale = math.sqrt(float(np.vdot(a, a)) * float(np.vdot(b, b)))
    return float(np.vdot(a, b)) / scale if scale else 0.0


def _independent_values(a: Detail) -> float:
    """Glass adds none, and neighbouring pixels of blurred tissue count as one."""
    count = float(np.vdot(a, a))
    for axis in range(a.ndim):
        along = np.moveaxis(a, axis, 0)
        lags = range(1, min(len(along) // 2, 16 if a.ndim == 1 else 4))
        count /= 1 + 2 * sum(correlation(along[lag:], along[:-lag]) ** 2 for lag in lags)
    if a.ndim == 1:
        count -= _VALUES_OF_AN_OUTLINE * int(np.count_nonzero(np.diff(a == 0)))
    return count


def strength(a: Detail, b: Detail) -> float:
    """Fisher's z of the correlation, in standard deviations of that between unrelated tissue."""
    count = min(_independent_values(a), _independent_values(b))
    return math.atanh(min(max(correlation(a, b), 0), _HIGHEST_R)) * math.sqrt(max(count - 3, 0))
