"""The container image that RESIDUUM_TEST_IMAGE names in buildah's store, run with no GPU."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from checks import eventually, refused

from harness import Client
from harness.cluster import KEY, reserve_port, run

IMAGE = os.environ.get("RESIDUUM_TEST_IMAGE")
pytestmark = pytest.mark.skipif(not IMAGE, reason="needs RESIDUUM_TEST_IMAGE")


@pytest.fixture(scope="module")
def config():
    return json.loads(run("buildah", "inspect", "--type=image", IMAGE))["Docker"]["config"]


@pytest.fixture
def container():
    name = run("buildah", "from", "--pull-never", IMAGE).strip()
    yield name
    run("buildah", "rm", name)


def inside(container, command, **env):
    settings = (f"--env={name}={value}" for name, value in env.items())
    return ["buildah", "run", "--isolation=chroot", *settings, container, "--", *command]


def last_descendant(pid):
    children = "".join(p.read_text() for p in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return last_descendant(int(children[0])) if children else pid


def test_it_is_small_and_not_root(container, config):
    files = [path.lstat() for path in Path(run("buildah", "mount", container).strip()).rglob("*")]
    assert sum(file.st_size for file in files) < 60e6
    assert config["User"] == "65532:65532"


def test_it_does_not_start_without_a_key(container, config):
    with pytest.raises(RuntimeError, match="give it a key"):
        run(*inside(container, config["Entrypoint"] + config["Cmd"]))


def test_it_solves_is_healthy_and_stops(container, config):
    with reserve_port() as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        env = {"RESIDUUM_LISTEN": address, "RESIDUUM_API_KEYS": KEY}
        probe = inside(container, config["Healthcheck"]["Test"][1:], **env)
        assert subprocess.run(probe, capture_output=True).returncode != 0
        command = inside(container, config["Entrypoint"] + config["Cmd"], **env)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as runtime:
            assert "serves cpu" in runtime.stdout.readline()
            server = last_descendant(runtime.pid)
            try:
                assert Path(f"/proc/{server}").stat().st_uid == 65532
                run(*probe)
                with refused("unauthorized"):
                    Client(f"http://{address}").session()
                solve_through(Client(f"http://{address}", KEY))
            finally:
                with suppress(ProcessLookupError):
                    os.kill(server, signal.SIGTERM)
            eventually(lambda: runtime.poll() is not None)
            assert runtime.returncode == 0


def solve_through(client):
    matrix = scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(5000, 5000))
    b = np.sin(np.arange(5000))
    with client.session() as session:
        session.upload_matrix("A", matrix.tocsr())
        x = session.post("solve", matrix="A", b=b)["x"]
    assert np.linalg.norm(b - matrix @ x) <= 1e-8 * np.linalg.norm(b)
