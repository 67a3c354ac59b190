"""CSV and columns of text, as spreadsheets, scripts and Fortran programs write them."""

import numpy as np
import pytest
from checks import refused

TABLE = [[1.5, -2], [30, 0.25]]


def read(session, text):
    session.request("PUT", "arrays/a/file", text.encode() if isinstance(text, str) else text).ok()
    return session.download("a")


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n30,0.25",
        "x,y\r\n1.5,-2\r\n30,.25\r\n",
        "x,y\r1.5,-2\r30,.25\r",
        "\ufeff1.5,-2\n30,0.25\n",
        "x\ty\r\n1.5\t-2\r\n30\t0.25\r\n".encode("utf-16"),
        "Höhe;Länge\r\n1,5;-2\r\n30;0,25\r\n".encode("cp1252"),
        "Results of run 7,\n,\nx [m],y [m]\n1.5,-2\n,\n30,0.25\n\n\n",
        "Title;;\n;x;y\n;1,5;-2\n;30;2,5E-01\n;;\n",
        '"x, in m","y"\n"1.5","-2"\n"30","0.25"\n',
        '"1,5","-2"\n"30","0,25"\n',
        "1,5\t-2\n30\t0,25\n",
        "1.5;-2\n30;0.25\n",
        "1.5, -2,\n30, 0.25,\n",
        "x,y\n,m\n1.5,-2\n30,0.25\n",
        "sep=;\n1,5;\u22122\n30;0,25\n",
        "# x y\n1.5 -2\n% between\n30 0.25\n",
        " time = 0.5\n   x      y\n ------------\n  0.15D+01 -2.\n  3.0+001   2.5E-001\n\x1a",
        "| x | y |\n|---|---|\n| 1.5 | -2 |\n| 30 | 0.25 |\n",
    ],
)
def test_dialects_of_one_table(session, text):
    assert read(session, text).tolist() == TABLE


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1\n2\n\n3\n", [1, 2, 3]),
        ("b\n1.5\n", [1.5]),
        ("t = 0.5\n1.5\n", [1.5]),
        ("1,2,3\n", [1, 2, 3]),
        ("x,y,z\n1,2,3\n", [[1, 2, 3]]),
        ("x,y\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("sep=,\n1,5\n2,5\n", [[1, 5], [2, 5]]),
        ("sep=;\n1,5\n2,5\n", [1.5, 2.5]),
        ("nan\n-Infinity\n1e-320\n", [np.nan, -np.inf, 1e-320]),
    ],
)
def test_a_lone_row_or_column_is_a_vector(session, text, expected):
    np.testing.assert_array_equal(read(session, text), np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("1,5\n2,25\n", 1, "two columns, or one with a decimal comma"),
        ("1,234.5\n2,000.0\n", 1, "thousands"),
        ("1 234,5\n2 000,0\n", 1, "thousands"),
        ("1.234;2.000\n", 1, "thousands"),
        ("1,5;2\n1.234,5;2\n", 2, "decimal commas"),
        ("1.5,2\n3\n", 2, "1 values where line 1 has 2"),
        ("1.5,2,3\n4,,6\n", 2, "NaN"),
        ("x,y,z\n1.5,,3\n4,,6\n", 1, 'column "y" has no value'),
        ('x\n1.5\n""\n2.5\n', 3, "NaN"),
        (",b\n0,1.5\n1,2.5\n", 1, "row labels"),
        ('"";"x";"y"\n"1";1,5;2\n', 1, "row labels"),
        ('"x"\n"1" 1.5\n"2" 2.5\n', 1, "row labels"),
        ("1.5,x\n3,4.5\n", 1, "heading or a row"),
        ("n/a\n1.5\n", 1, "heading or a row"),
        ("about 1.5\n2.5\n", 1, "heading or a row"),
        ("1.5\n#DIV/0!\n", 2, "not a number"),
        ("1.5\n#N/A\n", 2, "not a number"),
        ("1.5\n2.5\nTotal 4\n", 3, "not a number"),
        ("1.5 2\n***** 3\n", 2, "not a number"),
        ("1.5 2\n1.0E+00-2.0E+00\n", 2, "not a number"),
        ("1.5\n1e999\n", 2, "too large"),
        ("2024-01-02,1.5\n", 1, "not a number"),
        ("x,y\n", 1, "no line holds numbers"),
        ('"\f"\n', 1, "no line holds numbers"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(session, text, line, cause):
    with refused("bad_file", f"line {line}:", cause):
        read(session, text)


@pytest.mark.parametrize("shape", [(30_000, 3), (2, 40_000)])
def test_long_and_wide_tables_keep_their_bits(session, rng, shape):
    values = rng.normal(size=shape)
    text = "\r\n".join(";".join(map(repr, row)) for row in values.tolist())
    np.testing.assert_array_equal(read(session, text.replace(".", ",")), values)
