"""The calls of one session, and the release of entries whose handles are gone."""

import itertools
import json
import os
import secrets
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPResponse
from typing import Any, TypeVar
from urllib.parse import quote

from ._json import Json, load
from ._transport import Body, Transport
from .errors import Attached, NoSession, NotPresent, ServerError
from .models import Stats

Answer = TypeVar("Answer")


def path(kind: str, name: str, tail: str = "") -> str:
    return f"/{kind}/{quote(name, safe='')}{tail}"


class Link:
    def __init__(self, transport: Transport, session_id: str) -> None:
        self.transport, self.id, self.base = transport, session_id, path("v1/sessions", session_id)
        self.has_ended = False
        # A finaliser may run in the middle of any call, so it only leaves a name here, along with
        # whatever must outlive that entry.
        self.garbage: deque[tuple[str, object]] = deque()
        # The operands of running jobs, by job.
        self.borrowed: dict[str, object] = {}
        self.process = os.getpid()
        self._collecting, self._thread = threading.Lock(), threading.local()
        self._prefix, self._numbers = secrets.token_hex(4), itertools.count(1)

    def new_name(self, role: str) -> str:
        """One that no other client of the session makes up, nor a fork of this one."""
        fork = "" if os.getpid() == self.process else f"-{secrets.token_hex(4)}"
        return f"{role}-{next(self._numbers)}-{self._prefix}{fork}"

    @property
    def last_stats(self) -> Stats | None:
        stats = getattr(self._thread, "stats", None)
        if isinstance(stats, str):
            stats = json.loads(stats)
        return load(Stats, stats) if isinstance(stats, dict) else stats

    @last_stats.setter
    def last_stats(self, stats: Stats | None) -> None:
        self._thread.stats = stats

    def collect(self) -> None:
        # A fork has copies of the handles, and the entries are still its parent's.
        if os.getpid() != self.process or not (self.garbage or self._collecting.locked()):
            return
        with self._collecting:
            while self.garbage:
                with suppress(NotPresent, NoSession, Attached):
                    self.transport.json("DELETE", self.base + path("entries", self.garbage[0][0]))
                self.garbage.popleft()

    def request(
        self,
        read: Callable[[HTTPResponse], Answer],
        method: str,
        route: str,
        body: Json | Body | None = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        self.collect()
        try:
            with self.transport.exchange(method, self.base + route, body, query, headers) as answer:
                self._thread.stats = answer.headers["Residuum-Stats"]
                return read(answer)
        except ServerError as error:
            self.last_stats = error.stats
            self.has_ended |= isinstance(error, NoSession)
            raise

    def json(
        self,
        method: str,
        route: str,
        body: Json | Body | None = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        text = self.request(HTTPResponse.read, method, route, body, query, headers)
        fields: Json = json.loads(text)
        self._thread.stats = fields["stats"]
        return fields
