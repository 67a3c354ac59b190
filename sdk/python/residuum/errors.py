"""An exception for each of the server's error codes. A failed call has changed nothing."""

from typing import Any

from ._json import Json, load
from .models import Problem


class ResiduumError(Exception):
    """The base of all the errors here."""


class Unreachable(ResiduumError, ConnectionError):
    """No answer came from a Residuum server. The call may or may not have taken effect."""


class ServerError(ResiduumError):
    """The server refused a call. `fields` has all that it said, such as `line` or `step`."""

    def __init__(self, fields: Json) -> None:
        super().__init__(fields["detail"])
        problem = load(Problem, fields)
        self.fields, self.code, self.detail = fields, problem.code, problem.detail
        self.status, self.stats = problem.status, problem.stats

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fields,)

    @staticmethod
    def of(fields: Json) -> "ServerError":
        """The exception whose name is the problem's code."""
        name = fields["code"].title().replace("_", "")
        kinds = (kind for kind in ServerError.__subclasses__() if kind.__name__ == name)
        return next(kinds, ServerError)(fields)


class BadRequest(ServerError, ValueError):
    """The request is malformed."""


class BadFile(ServerError, ValueError):
    """A file is damaged, or of no known kind."""


class Unauthorized(ServerError):
    """The server needs a valid key."""


class Forbidden(ServerError):
    """The server does not answer this client."""


class NoRoute(ServerError):
    """The server has no such route."""


class NoSession(ServerError):
    """The session has ended, or its server has restarted."""


class NoJob(ServerError, LookupError):
    """The session has no such job."""


class NotPresent(ServerError, LookupError):
    """The names in `fields["missing"]` are not in the present table."""


class MethodNotAllowed(ServerError):
    """The route has no such method."""


class Timeout(ServerError):
    """The request stopped arriving."""


class PartiallyPresent(ServerError, IndexError):
    """A window reaches past its array, or a group would be split."""


class Attached(ServerError):
    """The entry has views, so it cannot go or change its shape."""


class Cancelled(ServerError):
    """The call or job was cancelled."""


class PreconditionFailed(ServerError):
    """The entry's version rules the call out."""


class TooLarge(ServerError):
    """The request is past one of the server's limits."""


class Busy(ServerError):
    """The server has no room for the call now. It may be tried again."""


class OutOfMemory(ServerError, MemoryError):
    """The session's quota, the device or the server's host is full."""


class ShapeMismatch(ServerError, ValueError):
    """The operands' shapes do not fit together."""


class InvalidValue(ServerError, ValueError):
    """A value is out of range, or not finite."""


class NotSymmetric(ServerError, ValueError):
    """The method needs a symmetric matrix."""


class NotConverged(ServerError, ArithmeticError):
    """`fields["reason"]` says why, and `fields["result"]` has the figures."""


class OutsideDomain(ServerError, ValueError):
    """A point lies outside the spline's domain."""


class Unsupported(ServerError, NotImplementedError):
    """The server does not do this."""


class Internal(ServerError):
    """The server has a fault."""


class DeviceLost(ServerError):
    """The server's GPU has failed, and its sessions are gone."""


class Draining(ServerError):
    """The server is stopping, and takes no new session or job."""
