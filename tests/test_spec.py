"""Each operation of the spec is described, and its example works."""

import json
import re
from urllib.parse import unquote_to_bytes

import pytest

from harness import ROOT, Server

SPEC = json.loads((ROOT / "openapi/openapi.json").read_text())
OPERATIONS = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, methods in SPEC["paths"].items()
    for method, operation in methods.items()
}
# They make what the other examples use.
FIRST = ["put_array", "put_matrix", "fit", "put_group_file", "start_job"]


def resolved(part):
    if "$ref" not in part:
        return part
    *_, kind, name = part["$ref"].split("/")
    return SPEC["components"][kind][name]


def example_body(operation):
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        if media_type == "application/json":
            return resolved(content["schema"])["example"]
        if "example" in content:
            return content["example"].encode()
        (example,) = content["examples"].values()
        return unquote_to_bytes(example["externalValue"].partition(",")[2])
    return None


def try_example(server, session, name):
    method, path, operation = OPERATIONS[name]
    values = {p["name"]: p["example"] for p in operation["parameters"] if "example" in p}
    response = server.request(method, path.format(id=session.id, **values), example_body(operation))
    assert (
        response.headers["Content-Type"]
        in operation["responses"][str(response.ok().status)]["content"]
    )


@pytest.fixture(scope="module")
def server():
    """One of its own, since an example opens a session and leaves it."""
    with Server("--log", "warn") as server:
        yield server


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_example_works(server, session, name):
    for each in [*FIRST, name]:
        try_example(server, session, each)


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_operation_is_described(name):
    *_, operation = OPERATIONS[name]
    assert operation["summary"] and operation["description"]
    assert all(parameter["description"] for parameter in operation["parameters"])
    assert operation["tags"][0] in [tag["name"] for tag in SPEC["tags"]]
    errors = [resolved(each) for status, each in operation["responses"].items() if status >= "400"]
    assert errors and all("application/problem+json" in error["content"] for error in errors)


def test_each_error_code_has_a_status():
    described = re.findall(r"`(\w+)`", json.dumps(SPEC["components"]["responses"]))
    codes = SPEC["components"]["schemas"]["ErrorCode"]["enum"]
    assert {*codes} - {*described} == {"method_not_allowed"}
