"""Each field of each request gets each of many awkward values. None may be a server error."""

import re

import numpy as np
import pytest
from checks import eventually
from gauges import reserved
from operations import OPERATIONS, furnish

from harness import Server

NUMBERS = [0, -1, 1, 7, 2**31, 2**63 - 1, 5e-324, 1.7e308, np.nan, np.inf]
EXTREMES = [0.0, -1.7e308, 5e-324, 2**31, np.nan]
OTHERS = [None, True, "", [], [[]], [0], [0, 0], [[0]], [[], []], [2**62] * 2, [[2**31] * 2]]
NAMES = ["x", "field", "column", "group", "A", "spline", "absent"]
WITH_JSON = [name for name, (_, _, body) in OPERATIONS.items() if isinstance(body, dict)]


@pytest.fixture(scope="module")
def server():
    with Server("--log", "error", "--device-memory", "64MiB", "--max-repeats", "10") as server:
        yield server


def fields_of(server, method, path):
    spec = server.get("openapi.json")
    route = "/v1/sessions/{id}/" + re.sub("/[^/]+", "/{name}", path, count=1)
    body = spec["paths"][route][method.lower()]["requestBody"]["content"]["application/json"]
    return spec["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]["properties"]


def awkward(sound):
    """Values of any kind, and then ones that have the shape of the sound value."""
    yield from [*NUMBERS, *OTHERS, *NAMES]
    if isinstance(sound, list | np.ndarray):
        yield from [sound[:1], sound[::-1], [*sound, *sound]]
        try:
            numbers = np.array(sound, float)
        except (TypeError, ValueError):
            return
        for extreme in EXTREMES:
            yield np.full_like(numbers, extreme)
            yield np.where(numbers == numbers.max(), extreme, numbers)


def versions(session):
    return {name: row["version"] for name, row in session.table().items()}


@pytest.mark.parametrize("name", WITH_JSON)
def test_an_awkward_value_is_answered_and_a_refusal_changes_nothing(server, emulated, name):
    if emulated:
        pytest.skip("too many requests for the emulator")
    method, path, body = OPERATIONS[name]
    for field in fields_of(server, method, path):
        with server.session() as session:
            furnish(session)
            before = versions(session)
            for value in awkward(body.get(field)):
                response = session.request(method, path, body | {field: value})
                assert response.status < 500 or response.status == 507, (field, value, server.log)
                after = versions(session)
                assert response.status == 200 or after == before, (field, value)
                before = after
    eventually(lambda: reserved(server) == (0, 0))
