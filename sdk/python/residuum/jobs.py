"""Jobs: runs that go on with no client waiting."""

import json
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from ._json import Json, load
from ._link import Link, path
from .errors import ServerError, Unreachable
from .models import JobResponse, Progress, RunResponse


def with_arrays(run: Json) -> Json:
    for result in run["results"]:
        for field in ("values", "x"):
            if field in result:
                result[field] = np.array(result[field], float)
    return run


class Job:
    def __init__(self, link: Link, job_id: str, steps: int = 1, repeat: int = 1) -> None:
        self._link, self.id, self._steps, self._repeat = link, job_id, steps, repeat

    def __repr__(self) -> str:
        return f"<residuum.Job {self.id}>"

    def _note(self, job: Json) -> Json:
        if job["state"] != "running":
            self._link.borrowed.pop(self.id, None)
        if "result" in job:
            with_arrays(job["result"])
        return job

    def status(self) -> JobResponse:
        return load(JobResponse, self._note(self._link.json("GET", path("jobs", self.id))))

    def cancel(self) -> JobResponse:
        """Its completed steps stay."""
        return load(JobResponse, self._note(self._link.json("DELETE", path("jobs", self.id))))

    def _events(self) -> Iterator[Json]:
        route = self._link.base + path("jobs", self.id, "/events")
        with self._link.transport.exchange("GET", route) as lines:
            for line in lines:
                if line.startswith(b"data:") and line.endswith(b"\n"):
                    event = json.loads(line[5:])
                    yield self._note(event) if "state" in event else event

    def watch(self) -> Iterator[Progress]:
        """Where it has got to, again and again until it ends."""
        return (load(Progress, event) for event in self._events() if "state" not in event)

    def wait(self, *, progress: bool | None = None) -> RunResponse:
        """Its result, or its error raised. By default a terminal shows a bar after a second."""
        result = load(RunResponse, self._outcome(progress))
        self._link.last_stats = result.stats
        return result

    def _outcome(self, progress: bool | None) -> Json:
        total, ending = self._steps * self._repeat, None
        with tqdm(
            desc=f"job {self.id}",
            total=total if total > 1 else None,
            unit="step" if total > 1 else "it",
            disable=None if progress is None else not progress,
            delay=0 if progress else 1,
        ) as bar:
            for event in self._events():
                ending, at = event, load(Progress, event.get("progress", event))
                if at.residual is not None:
                    bar.set_postfix_str(f"residual {at.residual:.1e}", refresh=False)
                steps = at.repeat * self._steps + at.step + (event.get("state") == "done")
                bar.update((steps if total > 1 else at.iteration or 0) - bar.n)
        if ending and "error" in ending:
            raise ServerError.of(ending["error"])
        if not ending or "result" not in ending:
            raise Unreachable(f"the events of job {self.id} broke off: wait for it again")
        result: Json = ending["result"]
        return result
