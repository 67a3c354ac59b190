"""`residuum demo`, `solve`, `interpolate` and `doctor`."""

import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from checks import eventually
from numpy.testing import assert_allclose, assert_array_equal

from harness import Client, binary, npy

BINARY = os.path.abspath(binary())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RESIDUUM_DEVICE", server.device)
    monkeypatch.delenv("RESIDUUM_URL", raising=False)


@pytest.fixture
def remote(server, monkeypatch, folder):
    """Commands use the running server, and must leave no session there."""
    monkeypatch.setenv("RESIDUUM_URL", server.url)
    before = server.get("v1/info")["sessions"]
    yield server
    assert server.get("v1/info")["sessions"] == before


def residuum(words, status=0):
    done = subprocess.run([BINARY, *words.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def write_system(n, diagonal=2.5):
    A = scipy.sparse.diags_array([-1.0, diagonal, -1], offsets=[-1, 0, 1], shape=(n, n))
    x = np.random.default_rng(1).normal(size=(n, 2))
    scipy.io.mmwrite("A.mtx", A)
    np.save("b.npy", A @ x)
    return A, x


def test_the_demo_checks_its_answers_and_shows_its_transfers():
    text = residuum("demo --size 10").stdout
    assert "converged" in text and re.search(r"PUT arrays/table +8.0 kB", text)


def test_the_demo_moves_no_data_to_solve_or_evaluate(remote):
    report = json.loads(residuum("demo --size 10 --json").stdout)
    assert report["result"]["checked_residual"] < 1.001e-8
    calls = {call["call"]: call["stats"] for call in report["calls"]}
    for call in ["POST solve", "POST evaluate"]:
        assert {transfer["reason"] for transfer in calls[call]["transfers"]} <= {"control", "setup"}


def test_the_doctor_tries_the_device_and_explains_a_missing_one():
    assert "right answers" in residuum("doctor").stdout
    done = residuum("doctor --device cuda:99", status=1)
    assert "kernels" in done.stdout and "--device cpu" in done.stderr


def test_solve_with_a_server_of_its_own():
    A, _ = write_system(30)
    assert "converged" in residuum("solve A.mtx -o x.npy").stdout
    assert_allclose(A @ np.load("x.npy"), 1, atol=1e-7)


def test_each_kind_of_output_holds_the_same_bits(remote):
    _, x = write_system(30)
    solve = "solve A.mtx b.npy --rtol 1e-12 --preconditioner jacobi -o"
    for name in ["x.npy", "x.CSV", "x.txt", "x.mtx"]:
        residuum(f"{solve} {name}")
    assert_allclose(expected := np.load("x.npy"), x, atol=1e-10)
    assert_array_equal(np.loadtxt("x.CSV", delimiter=","), expected)
    assert_array_equal(np.loadtxt("x.txt"), expected)
    assert_array_equal(scipy.io.mmread("x.mtx"), expected)
    piped = residuum(f"{solve} -")
    assert_array_equal(np.loadtxt(piped.stdout.splitlines()), expected)
    assert "converged" in piped.stderr
    again = residuum("solve A.mtx b.npy --x0 x.mtx --stop residual --json")
    assert json.loads(again.stdout)["result"]["iterations"] == 0


def test_a_link_and_its_files_mode_survive(remote):
    write_system(5)
    Path("private.npy").touch(0o600)
    Path("x.npy").symlink_to("private.npy")
    residuum("solve A.mtx -o x.npy")
    assert np.load("private.npy").shape == (5,) and os.stat("x.npy").st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("words", "status", "phrase"),
    [
        ("A.mtx b.npy --max-iterations 1 --preconditioner none", 1, "(not_converged)"),
        ("A.mtx short.txt", 1, "(shape_mismatch)"),
        ("A.mtx bad.txt", 1, '"bad.txt": line 2'),
        ("absent.mtx", 1, "absent.mtx"),
        (".", 1, "folder"),
        ("A.mtx --method sor", 2, "bicgstab"),
        ("A.mtx --rtol nan", 2, "finite"),
        ("A.mtx --url localhost", 2, "URL"),
    ],
)
def test_a_failure_says_why_and_leaves_the_old_output(remote, words, status, phrase):
    write_system(30)
    for name, text in {"x.npy": "old", "short.txt": "1\n2\n", "bad.txt": "1\nx\n"}.items():
        Path(name).write_text(text)
    files = sorted(os.listdir())
    assert phrase in residuum(f"solve {words} -o x.npy", status).stderr
    assert sorted(os.listdir()) == files and Path("x.npy").read_text() == "old"


def test_failures_as_json(remote):
    write_system(30)
    unconverged = "solve A.mtx --max-iterations 1 --preconditioner none --json"
    report = json.loads(residuum(unconverged, 1).stdout)
    assert report["error"]["reason"] == "max_iterations" and report["calls"][-1]["call"] == "solve"
    report = json.loads(residuum(f"{unconverged} --allow-unconverged").stdout)
    assert report["result"]["status"] == "max_iterations"
    report = json.loads(residuum("solve A.mtx -o nowhere/x.npy --json", 1).stdout)
    assert "cannot write" in report["error"]["detail"] and report["calls"] == []


def test_keys_and_servers_that_are_gone(start_server, monkeypatch):
    write_system(5)
    server = start_server("--api-keys", "secret", "--idle-timeout", "60")
    assert "RESIDUUM_API_KEY" in residuum(f"solve A.mtx --url {server.url}", 1).stderr
    monkeypatch.setenv("RESIDUUM_API_KEY", "secret")
    residuum(f"solve A.mtx --url {server.url}/")
    server.stop()
    assert "residuum serve" in residuum(f"solve A.mtx --url {server.url}", 1).stderr


def test_a_terminal_shows_progress_and_ctrl_c_ends_the_job(remote):
    write_system(400_000, diagonal=2)
    screen, terminal = pty.openpty()
    words = "solve A.mtx -o x.npy --preconditioner none --rtol 1e-14"
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([BINARY, *words.split()], stderr=terminal, env=environment) as command:
        os.close(terminal)
        shown = b""
        while b"residual" not in shown:
            shown += os.read(screen, 4096)
        command.send_signal(signal.SIGINT)
        assert command.wait() == 130
    os.close(screen)
    eventually(lambda: remote.get("v1/info")["running_calls"] == 0)
    assert sorted(os.listdir()) == ["A.mtx", "b.npy"]


def test_the_commands_own_server_lets_nobody_else_in():
    write_system(5)
    os.mkfifo("pipe")
    with subprocess.Popen([BINARY, "solve", "A.mtx", "pipe"]) as command, open("pipe", "wb") as b:
        sockets = {os.path.realpath(fd) for fd in Path(f"/proc/{command.pid}/fd").iterdir()}
        sockets = {path.rpartition("[")[2][:-1] for path in sockets}
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        (address,) = (row[1] for row in rows if row[3] == "0A" and row[9] in sockets)
        assert address.startswith("0100007F:")
        assert (
            Client(f"http://127.0.0.1:{int(address[9:], 16)}").request("GET", "v1/info").status
            == 401
        )
        b.write(npy(np.ones(5)))
    assert command.returncode == 0


def test_interpolate(remote, rng):
    x, y = np.linspace(-0.3, 0.7, 50), np.array([0, 0.1, 0.5, 0.6, 1])
    np.save("table.npy", np.outer(x**3, y**2))
    np.savetxt("y.txt", y)
    points = np.vstack([rng.uniform(0, 0.7, size=(9, 2)), [0.7, 1]])
    np.savetxt("points.csv", points, delimiter=",", header="x,y", comments="")
    p, q = points.T
    start = "interpolate table.npy points.csv"
    both = residuum(f"{start} --axis -0.3:0.7 --axis y.txt --derivative 0,0 --derivative 1,0")
    expected = np.stack([p**3 * q**2, 3 * p**2 * q**2], axis=1)
    assert_allclose(np.loadtxt(both.stdout.splitlines()), expected, atol=1e-12)

    assert "(outside_domain)" in residuum(f"{start} --axis 0:0.5 --axis 0:1", 1).stderr
    done = residuum(f"{start} --axis 0:0.5 --axis 0:1 --outside nan -o out.npy --json")
    assert json.loads(done.stdout)["result"]["points_outside"] == sum(p > 0.5)
    assert_array_equal(np.isnan(np.load("out.npy")), p > 0.5)
    assert "too few axes" in residuum(f"{start} --axis 0:1 --axis 0:1 --axis 0:1", 1).stderr

    Path("ring.txt").write_text("0\n10\n20\n")
    Path("at.txt").write_text("2.5\n4\n")
    ring = residuum("interpolate ring.txt at.txt --method linear --boundary periodic --period 3")
    assert ring.stdout == "10.0\n10.0\n"
