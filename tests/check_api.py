"""Sends the requests that Schemathesis derives from the spec, most of them to a furnished session.

It fails on a server error, or on a response that the spec does not describe.
"""

import argparse
import sys
from collections import Counter

import hypothesis
import schemathesis
from hypothesis import strategies
from operations import OPERATIONS, furnish
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from harness import Server
from harness.client import plain

CONFORMANCE = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
# A random name is almost never present, so most requests would end at the look-up.
NAMES = {"matrices": "A", "splines": "spline", "groups": "group", "views": "column"}


def aim(case, session, choose):
    """Points a request at entries that exist, and mixes its body with one that works."""
    parameters, route = case.path_parameters, [*case.path.split("/"), "", "", ""][4]
    if "id" in parameters:
        parameters["id"] = session.id
    if "job" in parameters:
        parameters["job"] = session.post("jobs", steps=[{"op": "dot", "x": "x", "y": "x"}])["id"]
    if "name" in parameters:
        parameters["name"] = NAMES.get(route, "x")
    sound = [
        plain(body)
        for _, path, body in OPERATIONS.values()
        if path.partition("/")[0] == route and isinstance(body, dict)
    ]
    if sound and isinstance(case.body, dict):
        kept = {field: value for field, value in case.body.items() if choose([False, False, True])}
        case.body = choose(sound) | kept


def check(server, operation, examples):
    statuses, modes = Counter(), schemathesis.GenerationMode
    cases = operation.as_strategy(modes.POSITIVE) | operation.as_strategy(modes.NEGATIVE)

    @hypothesis.given(cases, strategies.data())
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    def send(case, data):
        def choose(choices):
            return data.draw(strategies.sampled_from(choices))

        with server.session() as session:
            if choose([True] * 7 + [False]):
                furnish(session)
                aim(case, session, choose)
            response = case.call()
            statuses[response.status_code] += 1
            # 507 is the contract's answer to a request for too much memory.
            is_full = response.status_code == 507
            case.validate_response(
                response, checks=CONFORMANCE + [not_a_server_error] * (not is_full)
            )

    send()
    return dict(sorted(statuses.items()))


def main():
    parser = argparse.ArgumentParser("check api", description=__doc__)
    parser.add_argument("--examples", type=int, default=100, help="requests for each route")
    examples = parser.parse_args().examples
    limits = ["--device-memory", "256MiB", "--max-repeats", "100", "--max-sessions", "1000000"]
    with Server("--log", "warn", *limits) as server:
        spec = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
        try:
            for operation in (result.ok() for result in spec.get_all_operations()):
                print(operation.label, check(server, operation, examples), flush=True)
        finally:
            print(server.log, end="", file=sys.stderr)


if __name__ == "__main__":
    main()
