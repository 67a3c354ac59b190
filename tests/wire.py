"""Requests that stop part of the way, and bodies that no library would write."""

import http.client
import json
import socket
import struct

from harness import Response

ZSTD_BLOCK = 128 << 10


def begin(client, method, path, body=b"", length=None, headers=None):
    """Sends a request's headers and `body`, which may be less than `length`. Returns the socket."""
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    fields = {"Host": "localhost", "Content-Length": len(body) if length is None else length}
    fields |= {"Authorization": f"Bearer {client.key}"} if client.key else {}
    lines = [f"{name}: {value}\r\n" for name, value in (fields | (headers or {})).items()]
    connection = socket.create_connection(client.address, timeout=60)
    head = f"{method} {client.base}/{path} HTTP/1.1\r\n{''.join(lines)}\r\n"
    connection.sendall(head.encode() + body)
    return connection


def answer(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


def reset(connection):
    """Hangs up as a crashed client does."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def zstd(data, then=b"\0", repeated_blocks=0):
    """A frame (RFC 8878) of `data` as it is, then blocks of one repeated byte, 32,768 to 1."""

    def block(kind, size, content, last=False):
        return (size << 3 | kind << 1 | last).to_bytes(3, "little") + content

    pieces = (data[at : at + ZSTD_BLOCK] for at in range(0, len(data), ZSTD_BLOCK))
    raw = b"".join(block(0, len(piece), piece) for piece in pieces)
    repeated = block(1, ZSTD_BLOCK, then) * repeated_blocks
    return b"\x28\xb5\x2f\xfd\x00\x38" + raw + repeated + block(0, 0, b"", last=True)
