"""The Python SDK: handles, operations, jobs and errors."""

import gc
import http.server
import os
import pickle
import socket
import threading
import tracemalloc
import typing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import NdBSpline

import residuum
from residuum import Term, errors, steps

# Each side of the size at which operands stop going inline.
SIZES = [5, 600]


@pytest.fixture
def s(server):
    with residuum.connect(server.url) as session:
        yield session
        gc.collect()
        assert not [name for name in session.table() if name.count("-") > 1], "entries leaked"


def laplacian(n, diagonal=2.5):
    return scipy.sparse.diags_array([-1, diagonal, -1], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


def moved(stats):
    return sum(t.bytes for t in stats.transfers if t.reason in ("upload", "download", "inline"))


def test_leaving_the_block_ends_only_a_session_that_it_opened(server):
    with residuum.connect(server.url) as s:
        s.upload([1.0, 2.0], "x")
        with residuum.attach(s.id, server.url) as other:
            assert_array_equal(other["x"], [1, 2])
        assert "x" in s
    assert s.closed
    with pytest.raises(errors.NoSession):
        residuum.attach(s.id, server.url)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "i8", ">f8"])
def test_arrays_of_any_layout_come_back_as_they_went(s, rng, dtype):
    base = (rng.normal(size=(7, 300, 130)) * 100).astype(dtype)
    layouts = [base, base.T, base[::2, ::-1, 3:], base.swapaxes(0, 1), base[0, 0, 0], base[:0]]
    for values in [*layouts, np.broadcast_to(base[0, 0], (3, 130))]:
        with s.upload(values) as handle:
            assert (handle.shape, handle.dtype) == (values.shape, values.dtype.newbyteorder("="))
            for order in "CF":
                back = handle.download(order=order)
                assert back.flags[order] and back.flags.writeable
                assert_array_equal(back, values)
                out = np.empty(values.shape, order=order)
                assert handle.download(out=out) is out
                assert_array_equal(out, values)


@pytest.mark.parametrize("layout", [lambda a: a, lambda a: a.T, lambda a: a[:, 1:]])
def test_a_large_array_is_not_copied_on_its_way(s, layout):
    values = layout(np.ones((1024, 2048)))
    out = np.empty(values.shape)
    tracemalloc.start()
    s.upload(values).download(out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.nbytes / 4


def test_what_would_arrive_changed_is_refused(s):
    with pytest.raises(ValueError, match="mask"):
        s.upload(np.ma.masked_less([1.0, 2.0], 2))
    with pytest.raises(TypeError, match="numbers"):
        s.upload(["1", "2"])
    with pytest.raises(errors.Unsupported):
        s.upload([1j])
    with pytest.raises(TypeError, match="real"):
        s.dot([1j], [1])
    with pytest.raises(errors.BadRequest, match="not a name"):
        s.upload([1.0], "x/file?window=0")
    with residuum.connect(s.url) as other, pytest.raises(ValueError, match="another session"):
        s.dot(other.upload([1.0], "x"), s.upload([2.0], "x"))


def test_slices_are_views_in_the_arrays_own_indices(s):
    values = np.arange(24.0).reshape(4, 6)
    u = s.upload(values, origin=(1, -2))
    inner = u[2:4, -1:3]
    assert (inner.shape, inner.origin) == ((2, 4), (2, -1))
    assert_array_equal(inner[3], values[2, 1:5])
    assert_array_equal(u[..., -2], values[:, 0])
    assert float(u[1, 0]) == values[0, 2]
    assert_array_equal(u.download("2,0:2"), values[1, 2:4])
    assert_array_equal(u.view(shape=(24,)), values.ravel())

    u[2, :] = values[1, :] = np.nan
    inner[3, 0:2] = values[2, 2:4] = [7, 8]
    u[4] = u[1]
    values[3] = values[0]
    assert moved(s.last_stats) == 0
    assert_array_equal(u, values)
    assert_array_equal(inner, values[1:3, 1:5])

    with pytest.raises(errors.ShapeMismatch):
        u[...] = np.zeros(3)
    for key in [np.s_[0:2], np.s_[::2], np.s_[[1, 2]], np.s_[True], np.s_[..., ...], None]:
        with pytest.raises(IndexError):
            u[key]


def test_unnamed_entries_go_with_their_handles_and_named_ones_stay(s):
    view = s.upload(np.arange(4.0))[1:][2:]
    member = s.upload({"u": [1.0, 2.0], "v": [[3]]})["u"][1:]
    s.full(3, 1.5, "kept")
    gc.collect()
    assert_array_equal(view, [2, 3])
    assert_array_equal(member, [2])
    del view, member
    assert list(s.table()) == ["kept"]

    with s.upload([1.0, 2.0]) as parent:
        view = parent[1:]
    assert list(s.table()) == ["kept"]
    with pytest.raises(errors.NotPresent):
        view.download()
    assert [s["kept"].retain().release(), s["kept"].release()] == [1, 0]


def test_a_named_view_keeps_its_unnamed_parents(server):
    with residuum.connect(server.url) as s:
        s.upload(np.arange(4.0))[1:].view("2:", name="tail")
        gc.collect()
        assert_array_equal(s["tail"], [2, 3])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_shares_neither_connections_nor_the_right_to_release(s):
    x = s.upload([1.0, 2.0])
    if (child := os.fork()) == 0:
        try:
            total = s.dot(x, x).values
            del x
            s.table()
        finally:
            os._exit(int(total))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
    assert_array_equal(x, [1, 2])


def test_conditions_spare_transfers(s):
    x = s.upload([1.0], "x", if_absent=True)
    assert moved(s.upload([2.0], "x", if_absent=True).stats) == 0
    version = x.entry.version
    assert x.download(unless_version=version) is None
    assert x.upload([3.0]).download(unless_version=version) == [3]


def test_groups_and_files(s, tmp_path, rng):
    group = s.upload({"file": [1.0], "b": np.eye(2, dtype="f4")}, "g")
    assert sorted(group) == sorted(group.download()) == ["b", "file"]
    with pytest.raises(errors.PartiallyPresent):
        group["b"].release()
    values = rng.normal(size=(500, 400))
    values.T.tofile(tmp_path / "raw")
    raw = s.load_array(tmp_path / "raw", format="raw", shape=values.shape, order="F", origin=(1, 1))
    assert raw[2, 1].download() == values[1, 0]
    scipy.io.mmwrite(tmp_path / "A.mtx", laplacian(5))
    assert_allclose(s.load_matrix(tmp_path / "A.mtx") @ np.eye(5), laplacian(5).toarray())


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "lil"])
def test_matrices_of_any_format(s, rng, n, form):
    matrix = (laplacian(n) + scipy.sparse.eye_array(n, k=2)).asformat(form)
    A, x = s.upload(matrix), rng.normal(size=n)
    assert_allclose(A @ x, matrix @ x, atol=1e-13)
    if form in ("csr", "csc", "coo"):
        matrix.data = rng.normal(size=matrix.nnz)
        assert_allclose(A.update_values(matrix.data) @ x, matrix @ x, atol=1e-13)


@pytest.mark.parametrize("n", SIZES)
def test_solve_takes_and_gives_arrays_or_handles(s, rng, n, capsys):
    matrix, x = laplacian(n), rng.normal(size=n)
    A, b = s.upload(matrix), matrix @ x
    for options in [{}, {"x0": np.ones(n)}, {"history": True}, {"progress": True}]:
        result = A.solve(b, rtol=1e-12, **options)
        assert result.status == "converged" and result.stats == s.last_stats
        values = n * (2 + ("x0" in options)) + result.iterations * ("history" in options)
        assert moved(result.stats) == 8 * values
        assert_allclose(result.x, x, atol=1e-10)
    assert "job" in capsys.readouterr().err

    resident = A.prepare("jacobi").solve(s.upload(b))
    assert isinstance(resident.x, residuum.Array) and moved(resident.stats) == 0
    assert_allclose(resident.x, x, atol=1e-6)
    target = s.full((2, n), 0)[1]
    assert A.solve(b, out=target).x is target
    assert_allclose(target, x, atol=1e-6)
    several = A.solve(np.outer(b, np.arange(1, 41)))
    assert len(several.columns) == 40
    assert_allclose(several.x[:, 1], 2 * x, atol=1e-6)

    with pytest.raises(errors.NotConverged) as caught:
        A.solve(b, max_iterations=1)
    assert caught.value.fields["reason"] == "max_iterations"
    assert A.solve(b, max_iterations=1, allow_unconverged=True).status == "max_iterations"


@pytest.mark.parametrize("n", SIZES)
def test_dot_and_combine(s, rng, n):
    x, y = rng.normal(size=(2, n))
    assert s.dot(x, y).values == pytest.approx(x @ y)
    assert_allclose(s.combine(x, Term(y, 3, over=2), offset=1).values, x + 1.5 * y + 1)
    square = s.dot(x, x, out="square").values
    assert_allclose(s.combine(Term(y, over=square)).values, y / (x @ x))
    x[0] = -np.inf
    assert_array_equal(s.combine(x).values, x)
    assert s.combine(x.astype("f4")).values.dtype == "f4"


def test_splines(s, rng):
    axes = [np.linspace(0, 1, 30), np.linspace(-1, 2, 40)]
    table = np.outer(axes[0] ** 3, axes[1] ** 2)
    points = rng.uniform(size=(400, 2))
    x, y = points.T
    spline = s.fit(table, axes)
    assert_allclose(spline(points), x**3 * y**2, atol=1e-12)
    assert_allclose(spline(coordinates=[x, y]), x**3 * y**2, atol=1e-12)
    assert_allclose(spline(grid=axes), table, atol=1e-12)
    assert_allclose(spline(points, derivatives=[[1, 0]])[:, 0], 3 * x**2 * y**2, atol=1e-11)
    assert_allclose(s.interpolate(table, axes, points).values, x**3 * y**2, atol=1e-12)
    assert spline.integrate().values == pytest.approx(0.75)
    assert moved(spline.evaluate(s.upload(points)).stats) == 0
    assert spline.evaluate([[2.0, 0.0]], outside="nan").points_outside == 1
    with pytest.raises(errors.OutsideDomain):
        spline([[2.0, 0.0]])
    with pytest.raises(ValueError):
        spline(points, derivatives=[[1], [0]])

    parts = spline.download()
    tck = (parts["knots_0"], parts["knots_1"]), parts["coefficients"], 3
    assert_allclose(s.spline(*tck)(points), NdBSpline(*tck)(points), atol=1e-12)


def test_runs_and_jobs(s, capsys):
    total = s.full(600, 0)
    body = [steps.combine(total, np.ones(600), out=total), steps.dot(total, s.full(600, 1))]
    assert s.run(body, repeat=3).results[1].values == 1800
    job = s.start(body, repeat=500)
    del body
    s.table()
    assert job.wait(progress=True).results[1].values == 600 * 503
    assert "1000/1000" in capsys.readouterr().err
    assert job.status().state == "done"

    endless = s.start([steps.dot(total, total, out="square")], repeat=10**7)
    assert any(progress.repeat > 0 for progress in endless.watch())
    assert endless.cancel().state == "cancelled"
    with pytest.raises(errors.Cancelled):
        endless.wait()
    with pytest.raises(errors.NotPresent) as caught:
        s.start([steps.dot(1, 1), steps.dot("absent", 1)]).wait()
    assert caught.value.fields["step"] == 1


def test_threads_share_a_session(s):
    def work(number):
        for _ in range(20):
            x = s.full(600, number)
            assert s.dot(x[:300], np.ones(300)).values == 300 * number
            assert s.last_stats.present.hits == 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_each_error_code_has_an_exception(s):
    with pytest.raises(errors.NotPresent) as caught:
        s["absent"]
    assert pickle.loads(pickle.dumps(caught.value)).fields["missing"] == ["absent"]
    for code in typing.get_args(residuum.models.ErrorCode):
        error = errors.ServerError.of({**caught.value.fields, "code": code})
        assert type(error) is not errors.ServerError


def test_keys_limits_and_idle_connections(start_server, monkeypatch):
    server = start_server("--api-keys", "secret", "--header-timeout", "0.1")
    monkeypatch.setenv("RESIDUUM_URL", server.url)
    with pytest.raises(errors.Unauthorized):
        residuum.connect()
    monkeypatch.setenv("RESIDUUM_API_KEY", "secret")
    with residuum.connect(memory_limit=1 << 20) as s:
        with pytest.raises(MemoryError):
            s.upload(np.ones(4 << 20))
        # The session's connection rests only once the refused body has been drained.
        for _ in range(5):
            with socket.create_connection(server.address) as later:
                assert later.recv(100) == b""
        assert s.table() == {}


def test_something_that_is_not_a_server_is_unreachable():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.handle_request).start()
        url = f"http://127.0.0.1:{other.server_port}"
        with pytest.raises(errors.Unreachable):
            residuum.connect(url)
    with pytest.raises(ConnectionError, match="residuum serve"):
        residuum.connect(url)
    with pytest.raises(ValueError, match="URL"):
        residuum.connect("localhost:8080")
