"""Random histories of table operations, against a plain model made of NumPy arrays."""

import io
import random
from dataclasses import dataclass

import numpy as np
import pytest

from harness import Problem

NAMES = ["a", "b", "c", "d", "g", "g.u", "g.v"]
SHAPES = [(6,), (2, 3), (4, 3)]


class Refused(Exception):
    """Any of its codes is right, since the contract does not order the checks."""


@dataclass
class Entry:
    kind: str
    # A view's values are a NumPy view of its parent's.
    values: np.ndarray | None = None
    origin: tuple = ()
    of: str | None = None
    group: str | None = None
    holds: int = 1


class Model:
    def __init__(self):
        self.entries = {}

    def members(self, name):
        return [member for member, entry in self.entries.items() if entry.group == name]

    def has_views(self, name):
        return any(entry.of == name for entry in self.entries.values())

    def obstacles(self, name):
        """Why an entry cannot go, or become another kind."""
        attached = any(map(self.has_views, [name, *self.members(name)]))
        is_member = name in self.entries and self.entries[name].group
        return ["attached"] * attached + ["partially_present"] * bool(is_member)

    def get(self, name):
        if name not in self.entries:
            raise Refused("not_present")
        return self.entries[name]

    def array(self, name):
        if self.get(name).kind == "group":
            raise Refused("invalid_value")
        return self.entries[name]

    def root(self, name):
        return self.root(self.entries[name].of) if self.entries[name].of else name

    def replace(self, name, entry):
        if codes := self.obstacles(name):
            raise Refused(*codes)
        for member in self.members(name):
            del self.entries[member]
        entry.holds = self.entries[name].holds if name in self.entries else 1
        self.entries[name] = entry

    def store(self, name, values, origin):
        old = self.entries.get(name)
        if not old or old.kind == "group":
            self.replace(name, Entry("array", values.copy(), origin))
        elif old.values.shape == values.shape and (old.kind == "view" or old.origin == origin):
            old.values[...] = values
        elif old.kind == "view":
            raise Refused("shape_mismatch")
        elif self.has_views(name):
            raise Refused("attached")
        else:
            old.values, old.origin = values.copy(), origin

    def kept_origin(self, name, values):
        old = self.entries.get(name)
        keeps = old and old.kind == "array" and old.values.ndim == values.ndim
        return old.origin if keeps else (0,) * values.ndim

    def put(self, name, values, origin):
        old = self.entries.get(name)
        if origin and old and old.kind == "view" and origin != old.origin:
            raise Refused("invalid_value", "shape_mismatch")
        self.store(name, values, origin or self.kept_origin(name, values))

    def window(self, name, start, end):
        """Rows `start:end`, and all of any other axis."""
        entry = self.array(name)
        low = entry.origin[0]
        if not low <= start <= end <= low + len(entry.values):
            raise Refused("partially_present")
        return entry.values[start - low : end - low], (start, *entry.origin[1:])

    def view(self, name, of, start, end):
        if name == of and name in self.entries:
            raise Refused("attached", "invalid_value")
        values, origin = self.window(of, start, end)
        if self.entries[self.root(of)].group == name:
            raise Refused("attached")
        self.replace(name, Entry("view", values, origin, of))

    def combine(self, x, y, out):
        self.get(x), self.get(y)
        first, second = self.array(x), self.array(y)
        if first.values.shape != second.values.shape:
            raise Refused("shape_mismatch")
        old = self.entries.get(out)
        fits = old and old.kind != "group" and old.values.shape == first.values.shape
        self.store(out, first.values - second.values, old.origin if fits else first.origin)

    def group(self, arrays):
        old = self.members("g")
        codes = ["partially_present"] * any(m in self.entries and m not in old for m in arrays)
        for name in ["g", *old]:
            stays = name in arrays and arrays[name].shape == self.entries[name].values.shape
            codes += ["attached"] * (self.has_views(name) and not stays)
        if codes:
            raise Refused(*codes)
        for member in set(old) - set(arrays):
            del self.entries[member]
        for member, values in arrays.items():
            self.store(member, values, self.kept_origin(member, values))
            self.entries[member].group = "g"
        self.entries["g"] = Entry("group", holds=self.entries.get("g", Entry("")).holds)

    def add_holds(self, name, change):
        entry = self.get(name)
        if entry.group:
            raise Refused("partially_present")
        if entry.holds + change > 0:
            entry.holds += change
        else:
            self.replace(name, entry)
            del self.entries[name]


def random_change(draw, model, session):
    """One change, as a function for the model and one for the service."""

    def numbers(shape):
        return np.array([draw.randrange(100) for _ in range(np.prod(shape))], float).reshape(shape)

    name, other, third = (draw.choice(NAMES) for _ in range(3))
    values, start = numbers(draw.choice(SHAPES)), draw.randint(-1, 1)
    end = start + draw.randint(1, 3)
    known = model.entries.get(other)
    window = f"{start}:{end}" + ",:" * (len(known.origin) - 1 if known else 0)
    match draw.randrange(10):
        case 0 | 1:
            origin = draw.choice([None, (-1,) * values.ndim])
            return (
                lambda: model.put(name, values, origin),
                lambda: session.upload(name, values, origin=origin),
            )
        case 2 | 3:
            return (
                lambda: model.view(name, other, start, end),
                lambda: session.put(f"views/{name}", of=other, window=window),
            )
        case 4:
            return (
                lambda: model.window(other, start, end)[0].fill(end),
                lambda: session.request(
                    "PUT", f"arrays/{other}", {"fill": end}, window=window
                ).ok(),
            )
        case 5:
            third = draw.choice([other, third])
            terms = [{"array": other}, {"array": third, "scale": -1}]
            return (
                lambda: model.combine(other, third, name),
                lambda: session.post("combine", terms=terms, out=name),
            )
        case 6:
            members = {m: numbers(draw.choice(SHAPES)) for m in draw.choice(["u", "v", "uv"])}
            np.savez(file := io.BytesIO(), **members)
            return (
                lambda: model.group({f"g.{m}": array for m, array in members.items()}),
                lambda: session.request("PUT", "groups/g/file", file.getvalue()).ok(),
            )
        case 7:
            return lambda: model.add_holds(name, 1), lambda: session.post(f"entries/{name}/retain")
        case _:
            finalize = draw.random() < 0.5
            return (
                lambda: model.add_holds(name, -1000 if finalize else -1),
                lambda: session.delete(f"entries/{name}", finalize=finalize),
            )


@pytest.mark.parametrize("seed", range(8))
def test_the_table_follows_the_model(session, seed):
    draw, model, rows, contents = random.Random(seed), Model(), {}, {}
    for _ in range(250):
        change_model, change_service = random_change(draw, model, session)
        try:
            change_model()
        except Refused as refusal:
            with pytest.raises(Problem) as caught:
                change_service()
            assert caught.value.code in refusal.args, caught.value
            assert session.table() == rows
            continue
        change_service()
        rows = session.table()
        assert {
            name: (row["kind"], row["holds"], tuple(row["origin"])) for name, row in rows.items()
        } == {
            name: (entry.kind, entry.holds, entry.origin) for name, entry in model.entries.items()
        }
        for name, entry in model.entries.items():
            if entry.kind != "group":
                values = session.get(f"arrays/{name}")["values"]
                assert values == entry.values.tolist()
                # A cache may trust that a name and a version always mean the same values.
                assert contents.setdefault((name, rows[name]["version"]), values) == values
    for _ in NAMES:
        for name in NAMES:
            session.request("DELETE", f"entries/{name}", finalize=True)
    assert (session.table(), session.get()["memory"]["used"]) == ({}, 0)
