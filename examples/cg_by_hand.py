"""CG written out by the client. Its scalars never leave the device, and the statistics show it."""

import numpy as np
import scipy.sparse

import residuum
from residuum import Term, steps

ROWS, ITERATIONS = 10_000, 40
matrix = scipy.sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(ROWS, ROWS))
expected = np.sin(np.arange(ROWS))

with residuum.connect() as session:
    session.upload(matrix, "A")
    session.upload(matrix @ expected, "r")
    x = session.full(ROWS, 0, "x")
    session.run([steps.combine("r", out="p"), steps.dot("r", "r", out="rho")])

    iteration = [
        steps.matvec("A", "p", out="ap"),
        steps.dot("p", "ap", out="pap"),
        steps.combine(Term("rho", over="pap"), out="alpha"),
        steps.combine(Term("alpha", scale=-1), out="minus_alpha"),
        steps.combine("x", Term("p", scale="alpha"), out="x"),
        steps.combine("r", Term("ap", scale="minus_alpha"), out="r"),
        steps.dot("r", "r", out="rho_next"),
        steps.combine("r", Term("p", scale="rho_next", over="rho"), out="p"),
        steps.combine("rho_next", out="rho"),
    ]
    stats = session.run(iteration, repeat=ITERATIONS).stats

    print(f"{stats.present.hits} look-ups in the table, and {len(stats.transfers)} transfers")
    assert stats.transfers == []
    assert stats.present.hits == 20 * ITERATIONS
    np.testing.assert_allclose(x.download(), expected, atol=1e-12)
