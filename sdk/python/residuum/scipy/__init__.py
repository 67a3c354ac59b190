"""SciPy's `cg` and interpolators, with their signatures and defaults, run on a Residuum server.

They use the session given to `use`, or else one on $RESIDUUM_URL that ends with the process.
What they do not support raises `NotImplementedError`.
"""

from ._bsplines import BSpline, NdBSpline, make_interp_spline
from ._cg import cg
from ._grid import RegularGridInterpolator
from ._shared import use

__all__ = ["BSpline", "NdBSpline", "RegularGridInterpolator", "cg", "make_interp_spline", "use"]
