"""Starts the real server and talks plain HTTP to it, for the tests and the benchmarks."""

from .client import Client, Problem, Response, Session, from_npy, npy
from .server import ROOT, Server, binary

__all__ = [
    "ROOT",
    "Client",
    "Problem",
    "Response",
    "Server",
    "Session",
    "binary",
    "from_npy",
    "npy",
]
