"""A server process on a free port of loopback."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from .client import Client

ROOT = Path(__file__).resolve().parent.parent


def binary() -> str:
    return os.environ.get("RESIDUUM_BINARY", str(ROOT / "target/debug/residuum"))


class Server(Client):
    """`key` is what this client sends. The server runs under RESIDUUM_TEST_WRAPPER, if set."""

    def __init__(
        self,
        *flags: str,
        device: str | None = None,
        env: Mapping[str, str] | None = None,
        key: str | None = None,
    ) -> None:
        self.device = device or os.environ.get("RESIDUUM_TEST_DEVICE", "cpu")
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        settings = {"RESIDUUM_LISTEN": "127.0.0.1:0", "RESIDUUM_DEVICE": self.device, **(env or {})}
        wrapper = os.environ.get("RESIDUUM_TEST_WRAPPER", "").split()
        self.process = subprocess.Popen(
            [*wrapper, binary(), "serve", *flags],
            env={**os.environ, **settings},
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            process_group=0,
        )
        assert self.process.stdout
        for line in self.process.stdout:
            if "http://" in line:
                super().__init__(line.split()[-1], key)
                return
        self.process.wait()
        raise RuntimeError(f"the server did not start: {self.log}")

    @property
    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def stop(self) -> int:
        """Stops it as Ctrl-C would, and returns its exit status."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
