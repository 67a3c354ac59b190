"""Black-box tests: they start the real binary, on the device that RESIDUUM_TEST_DEVICE names."""

import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from checks import eventually

from harness import Server


def pytest_addoption(parser):
    parser.addoption("--shared", type=Path, help="the folder of real matrices, fields and files")


@pytest.fixture(scope="session")
def shared(request):
    return request.config.getoption("--shared") or pytest.skip("needs --shared")


@pytest.fixture(scope="session")
def emulated():
    return bool(os.environ.get("RESIDUUM_TEST_EMULATED"))


@pytest.fixture(scope="session")
def server():
    with Server("--log", "warn") as server:
        yield server


@pytest.fixture
def session(server):
    """A new session. Once it has ended, all its device memory must be free again."""
    logged, used = len(server.log), server.get("v1/info")["memory"]["used"]
    with server.session() as session:
        yield session
    print(server.log[logged:], end="")
    eventually(lambda: server.get("v1/info")["memory"]["used"] <= used)


@pytest.fixture
def start_server():
    """Starts servers with flags of their own, and stops them after the test."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Server(*flags, **options))


@pytest.fixture
def rng():
    return np.random.default_rng(1)
