"""A client that hides nothing of HTTP. Each thread gets a connection of its own."""

import http.client
import io
import json
import math
import select
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

Json = dict[str, Any]
Body = bytes | memoryview | list[bytes | memoryview]


def npy(values: ArrayLike) -> bytes:
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def from_npy(body: bytes) -> NDArray[Any]:
    array: NDArray[Any] = np.load(io.BytesIO(body))
    return array


def plain(value: Any) -> Any:
    """The value with lists for arrays, and the API's words for numbers that are not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def query_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(query_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Json:
        parsed: Json = json.loads(self.body)
        return parsed

    @property
    def stats(self) -> Json:
        header = self.headers["Residuum-Stats"]
        stats: Json = json.loads(header) if header else self.json["stats"]
        return stats

    def ok(self) -> Self:
        if self.status >= 400:
            raise Problem(self)
        return self


class Problem(Exception):
    def __init__(self, response: Response) -> None:
        self.status, self.body = response.status, response.json
        self.code, self.detail = self.body["code"], self.body["detail"]
        super().__init__(f"{self.status} {self.code}: {self.detail}")


class Client:
    """Paths are relative to `url`."""

    def __init__(self, url: str, key: str | None = None) -> None:
        self.url, self.key = url, key
        parts = urlsplit(url)
        self.address, self.base = (parts.hostname or "", parts.port or 80), parts.path
        self._local = threading.local()

    def _connection(self) -> http.client.HTTPConnection:
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPConnection(*self.address)
        connection: http.client.HTTPConnection = self._local.connection
        if connection.sock:
            # The server closes idle connections.
            closed = select.poll()
            closed.register(connection.sock, select.POLLIN)
            if closed.poll(0):
                connection.close()
        return connection

    def request(
        self,
        method: str,
        path: str = "",
        body: Json | Body | None = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> Response:
        """Sends a dict as JSON, and a list of buffers end to end. An error is returned."""
        headers = {
            **({"Authorization": f"Bearer {self.key}"} if self.key else {}),
            **(headers or {}),
        }
        if isinstance(body, dict):
            body = json.dumps(plain(body)).encode()
        elif isinstance(body, list):
            headers["Content-Length"] = str(sum(memoryview(part).nbytes for part in body))
        target = f"{self.base}/{path.lstrip('/')}" if path else self.base
        if pairs := {name: query_text(value) for name, value in query.items() if value is not None}:
            target += "?" + urlencode(pairs)
        connection = self._connection()
        try:
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        except BaseException:
            connection.close()
            raise

    def get(self, path: str = "", /, **query: Any) -> Json:
        return self.request("GET", path, **query).ok().json

    def delete(self, path: str = "", /, **query: Any) -> Json:
        return self.request("DELETE", path, **query).ok().json

    def post(self, path: str, /, **body: Any) -> Json:
        return self.request("POST", path, body).ok().json

    def put(self, path: str, /, **body: Any) -> Json:
        return self.request("PUT", path, body).ok().json

    def session(self, **options: Any) -> "Session":
        return Session(self, self.post("v1/sessions", **options)["id"])


class Session(Client):
    def __init__(self, server: Client, session_id: str) -> None:
        super().__init__(f"{server.url}/v1/sessions/{session_id}", server.key)
        self.id = session_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.request("DELETE")

    def upload(self, name: str, values: ArrayLike, **query: Any) -> Json:
        """Sends an array as npy, in its own order, with no copy."""
        array, header = np.asarray(values), io.BytesIO()
        facts = np.lib.format.header_data_from_array_1_0(array)
        np.lib.format.write_array_header_1_0(header, facts)
        flat = array.ravel("F" if facts["fortran_order"] else "C")
        body: Body = [header.getvalue(), flat.view(np.uint8).data]
        return self.request("PUT", f"arrays/{name}/file", body, **query).ok().json

    def download(self, name: str, **query: Any) -> NDArray[Any]:
        return from_npy(self.request("GET", f"arrays/{name}/file", **query).ok().body)

    def upload_matrix(self, name: str, matrix: Any) -> Json:
        file = io.BytesIO()
        matrix = matrix if scipy.sparse.issparse(matrix) else scipy.sparse.csr_array(matrix)
        scipy.sparse.save_npz(file, matrix, compressed=False)
        return self.request("PUT", f"matrices/{name}/file", file.getbuffer()).ok().json

    def entry(self, name: str) -> Json:
        row: Json = self.get(f"entries/{name}")["entry"]
        return row

    def table(self) -> dict[str, Json]:
        return {row["name"]: row for row in self.get()["entries"]}
