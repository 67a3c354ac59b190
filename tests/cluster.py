"""The Helm chart's proxy and replicas, run on loopback from what the chart renders.

Each pod is a process with a loopback address of its own, and a small DNS server stands in for the
cluster's.
"""

import os
import re
import shutil
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest
import yaml
from checks import eventually

from harness import ROOT, Client, Server

CHART = ROOT / "deploy/helm/residuum"
REQUIRED = {"image.repository": "residuum", "keys.secret": "keys"}
KEY = "a-key-for-tests"


def program(name):
    """A program that users need not have, and that CI must."""
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")


def run(name, *arguments, **options):
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{name}: {done.stdout}{done.stderr}")
    return done.stdout


def helm(*arguments, values):
    return run("helm", *arguments, CHART, *(f"--set={k}={v}" for k, v in values.items()))


def render(values=None, release="residuum"):
    """The chart's objects, by kind and name."""
    objects = yaml.safe_load_all(helm("template", release, values=REQUIRED | (values or {})))
    return {(o["kind"], o["metadata"]["name"]): o for o in objects if o}


class Nameserver(socketserver.UDPServer):
    """Answers queries for IPv4 addresses from `records`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.records = {}

    def finish_request(self, request, client):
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
        sock.sendto(query[:2] + header + question + answer, client)


class Cluster(ExitStack):
    def __init__(self, folder, replicas=3, **settings):
        super().__init__()
        self.folder, self.settings, self.replicas = folder, settings, {}
        try:
            self._start(replicas)
        except BaseException:
            self.close()
            raise

    def _reserve_port(self):
        """A bound socket keeps others from being given the port, yet lets a server listen on it."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def _start(self, replicas):
        haproxy = program("haproxy")
        self.dns = self.enter_context(Nameserver())
        threading.Thread(target=self.dns.serve_forever, args=[0.01], daemon=True).start()
        self.callback(self.dns.shutdown)
        ports = {name: self._reserve_port() for name in ("http", "agent", "proxyMetrics")}
        self.objects = render(
            {
                "replicas": replicas,
                "device": os.environ.get("RESIDUUM_TEST_DEVICE", "cpu"),
                "bindAddress": "127.0.0.1",
                "proxy.maxReplicas": replicas + 1,
                "proxy.nameservers[0]": f"127.0.0.1:{self.dns.server_address[1]}",
                **{f"ports.{name}": port for name, port in ports.items()},
                **{f"env.{name}": value for name, value in self.settings.items()},
            }
        )
        (self.folder / "keys").write_text(f"{KEY}\n")
        for ordinal in range(replicas):
            self.start_replica(ordinal)

        configuration, self.log = self.folder / "haproxy.cfg", self.folder / "haproxy.log"
        configuration.write_text(self.objects["ConfigMap", "residuum-proxy"]["data"]["haproxy.cfg"])
        log = self.enter_context(self.log.open("w"))
        errors = self.enter_context((self.folder / "haproxy.errors").open("w"))
        proxy = subprocess.Popen([haproxy, "-f", configuration], stdout=log, stderr=errors)
        self.enter_context(proxy)
        self.callback(proxy.kill)
        self.client = Client(f"http://127.0.0.1:{ports['http']}", KEY)
        self.monitor = Client(f"http://127.0.0.1:{ports['proxyMetrics']}")
        eventually(lambda: len(self.weights()) == replicas)

    def dns_name(self, replica):
        service = self.objects["StatefulSet", "residuum"]["spec"]["serviceName"]
        return f"{replica}.{service}.default.svc.cluster.local"

    def start_replica(self, ordinal):
        """Starts a pod with the StatefulSet's environment."""
        name, address = f"residuum-{ordinal}", f"127.0.0.{ordinal + 2}"
        (container,) = self.objects["StatefulSet", "residuum"]["spec"]["template"]["spec"][
            "containers"
        ]
        env = {
            v["name"]: v.get("value", name).replace("127.0.0.1", address) for v in container["env"]
        }
        env["RESIDUUM_KEYS_FILE"] = str(self.folder / "keys")
        self.replicas[name] = self.enter_context(Server(env=env, key=KEY))
        self.dns.records[self.dns_name(name)] = address

    def weights(self):
        """Of the replicas that the proxy gives new sessions to."""
        with suppress(ConnectionError):
            page = self.monitor.request("GET", "metrics", scope="server").body.decode()
            weight = r'haproxy_server_weight\{proxy="any_replica",server="(.*)"\} (\d+)'
            up = r'haproxy_server_status\{proxy="any_replica",server="(.*)",state="UP"\} 1'
            return {
                name: int(w) for name, w in re.findall(weight, page) if name in re.findall(up, page)
            }
        return {}
