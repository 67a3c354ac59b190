"""HTTP. `http.client` sends large bodies many times faster than the libraries built on it."""

import http.client
import json
import os
import selectors
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from ._json import Json
from .errors import ResiduumError, ServerError, Unreachable

# Well short of the server's 30 s, so that it does not close a connection as a request sets out.
_LONGEST_REST = 15
# Calls that follow each other this closely skip the check that the connection is still open.
_UNCHECKED_REST = 0.001
SMALL_BODY = 1 << 14
# Unlike epoll, these take no descriptor of their own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class Body(NamedTuple):
    pieces: bytes | Iterable[bytes | memoryview]
    length: int | None


class _Plain(http.client.HTTPConnection):
    """Sends a small body along with its headers, which saves the server a wake-up."""

    rider = b""

    def send(self, data: Any) -> None:
        rider, self.rider = self.rider, b""
        super().send(data + rider if rider else data)


class _Secure(_Plain, http.client.HTTPSConnection):
    pass


class _Resting(NamedTuple):
    connection: _Plain
    process: int
    since: float

    def is_usable(self) -> bool:
        rest = time.monotonic() - self.since
        if self.process != os.getpid() or rest > _LONGEST_REST:
            return False
        if rest < _UNCHECKED_REST:
            return True
        with _Selector() as selector:
            selector.register(self.connection.sock, selectors.EVENT_READ)
            has_closed = selector.select(0)
        return not has_closed


def _query_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(_query_text, value))
    return str(value)


def _close_all(resting: deque[_Resting]) -> None:
    with suppress(IndexError):
        while True:
            resting.pop().connection.close()


class Transport:
    """Calls that overlap each get a connection of their own, which is kept for later calls."""

    def __init__(self, url: str | None, key: str | None, timeout: float | None) -> None:
        self.url = (url or os.environ.get("RESIDUUM_URL") or "http://127.0.0.1:8080").rstrip("/")
        self._parts, self._timeout = urlsplit(self.url), timeout
        if self._parts.scheme not in ("http", "https") or not self._parts.hostname:
            raise ValueError(f"expected a URL such as http://127.0.0.1:8080, but got {self.url!r}")
        key = (key or os.environ.get("RESIDUUM_API_KEY", "")).strip()
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._resting: deque[_Resting] = deque()
        weakref.finalize(self, _close_all, self._resting)

    def close(self) -> None:
        _close_all(self._resting)

    def _connection(self) -> _Plain:
        with suppress(IndexError):
            while not (resting := self._resting.pop()).is_usable():
                resting.connection.close()
            return resting.connection
        kind = _Plain if self._parts.scheme == "http" else _Secure
        return kind(self._parts.netloc, timeout=self._timeout)

    @contextmanager
    def exchange(
        self,
        method: str,
        path: str,
        body: Json | Body | None = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """A successful response. Leaving before its end hangs up, which cancels the call."""
        target, headers = self._parts.path + path, {**self._headers, **(headers or {})}
        if query and (pairs := [(k, _query_text(v)) for k, v in query.items() if v is not None]):
            target += "?" + urlencode(pairs)
        payload: Any = None
        if isinstance(body, Body):
            payload, headers["Content-Type"] = body.pieces, "application/octet-stream"
            if body.length is not None:
                headers["Content-Length"] = str(body.length)
        elif body is not None:
            payload, headers["Content-Type"] = _encode(body).encode(), "application/json"

        connection, response = self._connection(), None
        if isinstance(payload, bytes) and len(payload) <= SMALL_BODY:
            connection.rider, payload, headers["Content-Length"] = payload, None, str(len(payload))
        try:
            # A server that stops reading has usually said why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, payload, headers)
            response = connection.getresponse()
            if response.status >= 300 and response.status != 304:
                raise self._refusal(response)
            yield response
        except ResiduumError:
            raise
        except (OSError, http.client.HTTPException) as cause:
            cure = "check that `residuum serve` runs there"
            raise Unreachable(f"no answer from {self.url} ({cause!r}): {cure}") from cause
        finally:
            if response and response.isclosed() and connection.sock:
                self._resting.append(_Resting(connection, os.getpid(), time.monotonic()))
            else:
                connection.close()

    def _refusal(self, response: http.client.HTTPResponse) -> ResiduumError:
        try:
            return ServerError.of(json.loads(response.read()))
        except (ValueError, TypeError, KeyError, AttributeError):
            answer = f"{response.status} {response.reason}"
            return Unreachable(f"{self.url} answered {answer}, and not as a Residuum server does")

    def json(self, method: str, path: str, body: Json | None = None) -> Json:
        with self.exchange(method, path, body) as response:
            fields: Json = json.loads(response.read())
            return fields
