"""An upload, a solve and an interpolation through what openapi-python-client generates."""

import io
import sys

import numpy as np
from generated import AuthenticatedClient, models
from generated.api.arrays import get_array_file, put_array_file
from generated.api.matrices import put_matrix
from generated.api.runs import run
from generated.api.sessions import create_session, delete_session, get_entry
from generated.api.solving import solve, solve_file
from generated.api.splines import evaluate_file, fit, interpolate
from generated.types import File


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return File(io.BytesIO(file.getvalue()))


def check(actual, expected):
    np.testing.assert_allclose(
        np.load(actual.payload) if isinstance(actual, File) else actual, expected
    )


client = AuthenticatedClient(*sys.argv[1:], raise_on_unexpected_status=True)
session = create_session.sync(client=client, body=models.SessionRequest()).id


def call(operation, *name, **options):
    return operation.sync(session, *name, client=client, **options)


assert call(put_array_file, "b", body=npy([1.0, 4.0])).stats.host_to_device.bytes_ == 16
call(put_matrix, "A", body=models.MatrixRequest(dense=[[2, -1], [-1, 2]]))
assert call(solve, body=models.SolveRequest(matrix="A", b="b", out="x")).status == "converged"
check(call(get_array_file, "x"), [2, 3])
check(call(solve_file, "A", body=npy([1.0, 1.0]), rtol=1e-10), [1, 1])

table = {"values": [0, 1, 8, 27], "axes": [[0, 1, 2, 3]]}
check(call(interpolate, body=models.InterpolateRequest(**table, points=[1.5])).values, [3.375])
call(fit, body=models.FitRequest(**table, degree=[1], out="s"))
check(call(evaluate_file, "s", body=npy([1.5])), [4.5])

steps = [models.DotStep(op=models.DotStepOp.DOT, x="x", y="b")]
check(call(run, body=models.RunRequest(steps=steps)).results[0].values, 14)
assert call(get_entry, "absent").code == models.ErrorCode.NOT_PRESENT
call(delete_session)
