"""The server's answers, with an array or a handle in place of the lists of numbers."""

from dataclasses import dataclass
from typing import Any

from .models import EvaluateResponse, SolveResponse, ValuesResponse


@dataclass(kw_only=True)
class Solution(SolveResponse):
    x: Any = None


@dataclass(kw_only=True)
class Evaluation(EvaluateResponse):
    values: Any = None


@dataclass(kw_only=True)
class Result(ValuesResponse):
    values: Any = None
