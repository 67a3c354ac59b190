"""A structure goes up whole and comes back whole. One that is partly present is refused."""

import numpy as np

import residuum
from residuum import Term

fields = {"density": np.array([1.0, 2.0, 4.0]), "momentum": np.array([3.0, 2.0, 1.0])}

with residuum.connect() as session:
    state = session.upload(fields, "state")
    density, momentum = state["density"], state["momentum"]
    stats = session.combine(Term(momentum, over=density), out=momentum).stats
    assert (stats.transfers, stats.present.hits) == ([], 2)
    back = state.download()
    print(back)
    assert (back["density"].tolist(), back["momentum"].tolist()) == ([1, 2, 4], [3, 1, 0.25])

    session.upload(fields["density"], "other.density")
    try:
        session.upload(fields, "other")
    except residuum.errors.PartiallyPresent as error:
        print(error.detail)
        for row in error.fields["table"]:
            print(f"  {row['name']:16} {row['kind']:6} {row['bytes']} bytes")
        assert error.fields["present"] == ["other.density"]
        assert error.fields["missing"] == ["other.momentum"]
    assert "other" not in session and "other.momentum" not in session
