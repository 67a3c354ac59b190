"""Solves and interpolates with arrays that stay on a Residuum server's device between calls."""

from . import errors, models, steps
from .errors import ResiduumError
from .handles import Array, Group, Handle
from .jobs import Job
from .matrices import Matrix
from .results import Evaluation, Result, Solution
from .session import Session, attach, connect
from .splines import Spline
from .steps import Term

__all__ = [
    "Array",
    "Evaluation",
    "Group",
    "Handle",
    "Job",
    "Matrix",
    "ResiduumError",
    "Result",
    "Session",
    "Solution",
    "Spline",
    "Term",
    "attach",
    "connect",
    "errors",
    "models",
    "steps",
]
