"""A view is a pointer that always sees the device copy: writes show both ways."""

import numpy as np

import residuum
from residuum import Term

with residuum.connect() as session:
    parent = session.upload(np.arange(1.0, 7.0), origin=1)
    middle = parent[3:5]

    stats = session.combine(Term(middle, scale=10), out=middle).stats
    print("after a write through the view, the parent is", parent.download())
    assert parent.download().tolist() == [1, 2, 30, 40, 5, 6]
    assert stats.transfers == []

    parent.upload(-np.arange(1.0, 7.0))
    print("after new values for the parent, the view is", middle.download())
    assert middle.download().tolist() == [-3, -4]
    assert (middle.origin, middle.entry.bytes) == ((3,), 0)
