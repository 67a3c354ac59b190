"""The Helm chart's proxy and replicas, run on loopback from what the chart renders.

Each pod is a process with a loopback address of its own, and a small DNS server stands in for the
cluster's. It needs helm and haproxy.
"""

import os
import re
import shutil
import socket
import socketserver
import struct
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from .client import Client, Json
from .server import ROOT, Server

CHART = ROOT / "deploy/helm/residuum"
REQUIRED = {"image.repository": "residuum", "keys.secret": "keys"}
KEY = "a-key-for-tests"
START_SECONDS = 30


def find_program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")


def run(name: str, *arguments: object, **options: Any) -> str:
    command = [find_program(name) or name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{name}: {done.stdout}{done.stderr}")
    return str(done.stdout)


def helm(*arguments: str, values: Mapping[str, object]) -> str:
    settings = (f"--set={name}={value}" for name, value in {**REQUIRED, **values}.items())
    return run("helm", *arguments, CHART, *settings)


def render(values: Mapping[str, object], release: str = "residuum") -> dict[tuple[str, str], Json]:
    """The chart's objects, by kind and name."""
    objects = yaml.safe_load_all(helm("template", release, values=values))
    return {(o["kind"], o["metadata"]["name"]): o for o in objects if o}


def reserve_port() -> socket.socket:
    """While it is open, nobody else is given its port, yet a server may listen there."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Nameserver(socketserver.UDPServer):
    """Answers queries for IPv4 addresses from `records`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.records: dict[str, str] = {}

    def finish_request(self, request: Any, client_address: Any) -> None:
        query, sock = request
        at, labels = 12, []
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        question, answer = query[12 : at + 5], b""
        address = self.records.get(".".join(labels))
        if address and question[-4:-2] == b"\0\1":
            answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(address)
        found, no_such_name = 0x8180, 0x8183
        header = struct.pack("!5H", found if address else no_such_name, 1, bool(answer), 0, 0)
        sock.sendto(query[:2] + header + question + answer, client_address)


class Cluster(ExitStack):
    """`client` goes through the proxy, and each of `replicas` straight to one of them."""

    def __init__(
        self, folder: Path, replicas: int = 3, device: str | None = None, **settings: object
    ) -> None:
        super().__init__()
        self.folder, self.log = folder, folder / "haproxy.log"
        self.replicas: dict[str, Server] = {}
        try:
            self.dns = self.enter_context(Nameserver())
            threading.Thread(target=self.dns.serve_forever, args=[0.01], daemon=True).start()
            self.callback(self.dns.shutdown)
            self._render(replicas, device, settings)
            (folder / "keys").write_text(f"{KEY}\n")
            for ordinal in range(replicas):
                self.start_replica(ordinal)
            self._start_proxy()
        except BaseException:
            self.close()
            raise

    def _render(self, replicas: int, device: str | None, settings: Mapping[str, object]) -> None:
        ports = {
            name: self.enter_context(reserve_port()).getsockname()[1]
            for name in ("http", "agent", "proxyMetrics")
        }
        self.client = Client(f"http://127.0.0.1:{ports['http']}", KEY)
        self.monitor = Client(f"http://127.0.0.1:{ports['proxyMetrics']}")
        objects = render(
            {
                "replicas": replicas,
                "device": device or os.environ.get("RESIDUUM_TEST_DEVICE", "cpu"),
                "bindAddress": "127.0.0.1",
                "proxy.maxReplicas": replicas + 1,
                "proxy.nameservers[0]": f"127.0.0.1:{self.dns.server_address[1]}",
                **{f"ports.{name}": port for name, port in ports.items()},
                **{f"env.{name}": value for name, value in settings.items()},
            }
        )
        self._stateful_set = objects["StatefulSet", "residuum"]["spec"]
        self._configuration = objects["ConfigMap", "residuum-proxy"]["data"]["haproxy.cfg"]

    def _start_proxy(self) -> None:
        configuration, errors = self.folder / "haproxy.cfg", self.folder / "haproxy.errors"
        configuration.write_text(self._configuration)
        command = [find_program("haproxy") or "haproxy", "-f", str(configuration)]
        with self.log.open("w") as stdout, errors.open("w") as stderr:
            proxy = self.enter_context(subprocess.Popen(command, stdout=stdout, stderr=stderr))
        self.callback(proxy.kill)
        deadline = time.monotonic() + START_SECONDS
        while len(self.weights()) < len(self.replicas):
            if proxy.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the proxy did not find its replicas: {errors.read_text()}")
            time.sleep(0.01)

    def dns_name(self, replica: str) -> str:
        return f"{replica}.{self._stateful_set['serviceName']}.default.svc.cluster.local"

    def start_replica(self, ordinal: int) -> None:
        """Starts a pod with the StatefulSet's environment."""
        name, address = f"residuum-{ordinal}", f"127.0.0.{ordinal + 2}"
        (container,) = self._stateful_set["template"]["spec"]["containers"]
        # The one variable with no value of its own is the pod's name.
        env = {variable["name"]: variable.get("value", name) for variable in container["env"]}
        env = {key: value.replace("127.0.0.1", address) for key, value in env.items()}
        env["RESIDUUM_KEYS_FILE"] = str(self.folder / "keys")
        self.replicas[name] = self.enter_context(Server(env=env, key=KEY))
        self.dns.records[self.dns_name(name)] = address

    def weights(self) -> dict[str, int]:
        """Of the replicas to which the proxy gives new sessions."""
        try:
            page = self.monitor.request("GET", "metrics", scope="server").body.decode()
        except ConnectionError:
            return {}
        up = re.findall(r'_status\{proxy="any_replica",server="(.*)",state="UP"\} 1', page)
        weights = re.findall(r'_weight\{proxy="any_replica",server="(.*)"\} (\d+)', page)
        return {name: int(weight) for name, weight in weights if name in up}
