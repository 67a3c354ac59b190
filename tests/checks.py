"""Assertions that many tests share."""

import time
from contextlib import contextmanager

import pytest

from harness import Problem


@contextmanager
def refused(code, *phrases):
    """The block ends in a problem with this code, whose detail has each phrase."""
    with pytest.raises(Problem) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    for phrase in phrases:
        assert phrase in caught.value.detail, caught.value


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


def moved(stats):
    """The bytes of data, as against status records, in both directions."""
    return sum(t["bytes"] for t in stats["transfers"] if t["reason"] != "control")
