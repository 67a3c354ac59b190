"""Programs on the other side of loopback: a bare server, and a crowd of clients."""

import multiprocessing
import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A process that has started CUDA must not fork.
PROCESSES = multiprocessing.get_context("spawn")


def serve_bare(listener: socket.socket, size: int) -> None:
    """Takes any body, and answers a GET with `size` bytes, at the cost of the socket alone."""
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    requests, payload, room = connection.makefile("rb"), b"x" * size, bytearray(1 << 20)
    while first := requests.readline():
        left = 0
        while (line := requests.readline().lower()).strip():
            left = int(line.split()[1]) if line.startswith(b"content-length") else left
        while left:
            left -= requests.readinto(memoryview(room)[:left])
        body = payload if first.startswith(b"GET") else b""
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body))
        connection.sendall(body)


@contextmanager
def bare_server(size: int) -> Iterator[tuple[str, int]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = PROCESSES.Process(target=serve_bare, args=(listener, size), daemon=True)
        process.start()
        yield listener.getsockname()
        process.kill()


def keep_calling(address: tuple[str, int], requests: list[bytes], seconds: float) -> int:
    """Repeats each request on a connection of its own, and counts the successes."""
    selector, count = selectors.DefaultSelector(), 0
    for request in requests:
        connection = socket.create_connection(address)
        connection.sendall(request)
        selector.register(connection, selectors.EVENT_READ, (connection, request))
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for key, _ in selector.select():
            connection, request = key.data
            response = connection.recv(1 << 16)
            if not (response.startswith(b"HTTP/1.1 200") and response.endswith(b"}")):
                raise AssertionError(response)
            connection.sendall(request)
            count += 1
    return count


def calls_a_second(address: tuple[str, int], requests: list[bytes], seconds: float) -> float:
    processes = min(4, len(requests))
    shares = [(address, requests[k::processes], seconds) for k in range(processes)]
    with PROCESSES.Pool(processes) as pool:
        return sum(pool.starmap(keep_calling, shares, 1)) / seconds
