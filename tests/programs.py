"""Programs that a user need not have, and that CI must."""

import os

import pytest

from harness.cluster import CHART, find_program


def need(*names):
    if not CHART.exists():
        pytest.skip("needs deploy/")
    for name in names:
        if not find_program(name):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")
