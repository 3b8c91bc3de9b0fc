"""Where a job's steps and children are kept: behind a daemon, or in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from queued.protocol.steps import Child, NewChildren, Step, Stored

if TYPE_CHECKING:
    from queued.protocol.control import Request

_JOBS_PER_READ = 100


class StepStore(Protocol):
    """What steps need of a daemon. `batch` and `job_id` say which attempt is asking."""

    is_durable: bool  # The steps are in the database, which then also notes what they enqueue.
    skips_sleeps: bool

    def load(self, job_id: int) -> list[Step]:
        """The steps that earlier attempts have stored."""

    def store(self, batch: int, job_id: int, steps: Sequence[Step]) -> Stored:
        """Commits the steps together, and answers for the last."""

    def start_children(
        self,
        batch: int,
        job_id: int,
        steps: Sequence[Step],
        children: Sequence[NewChildren],
        is_cleaning_up: bool,
    ) -> bool:
        """Commits the steps together with the children of the last one.

        After a request to cancel it does that only if the job `is_cleaning_up`, and returns False.
        """

    def children(self, job_id: int, name: str) -> tuple[list[Child], bool]:
        """The children of a step in order, and whether the job has been asked to stop."""

    def jobs(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        """Those of the jobs that are still kept, as `Job.to_dict` gives them."""

    def shares_queue(self, batch: int, lines: Sequence[tuple[str, str | None]]) -> bool:
        """Whether one of the lines is in the queue of the asking job."""


class DaemonStepStore:
    """Sends each call to a daemon. `ask` returns its answer, and may repeat a request."""

    is_durable = True
    skips_sleeps = False

    def __init__(self, ask: Callable[[Request], Any]) -> None:
        self._ask = ask

    @property
    def _messages(self) -> Any:
        from queued.protocol import control  # Most workers have no steps, and start sooner without.

        return control

    def load(self, job_id: int) -> list[Step]:
        steps: list[Step] = []
        while True:  # It reads pages, so the daemon never holds all of them.
            page = self._ask(self._messages.LoadSteps(job_id, steps[-1].name if steps else ""))
            steps += map(Step._make, page.steps)
            if not page.more:
                return sorted(steps, key=lambda step: step.number)

    def store(self, batch: int, job_id: int, steps: Sequence[Step]) -> Stored:
        answer = self._ask(self._messages.StoreSteps(batch, job_id, list(steps)))
        return Stored(steps[-1]._replace(**answer.changes), answer.is_cancel_requested)

    def start_children(
        self,
        batch: int,
        job_id: int,
        steps: Sequence[Step],
        children: Sequence[NewChildren],
        is_cleaning_up: bool,
    ) -> bool:
        request = self._messages.StartChildren(
            batch, job_id, list(steps), list(children), is_cleaning_up
        )
        return bool(self._ask(request).are_stored)

    def children(self, job_id: int, name: str) -> tuple[list[Child], bool]:
        children: list[Child] = []
        while True:
            page = self._ask(self._messages.LoadChildren(job_id, name, len(children)))
            children += map(Child._make, page.children)
            if not page.more:
                return children, page.is_cancel_requested

    def jobs(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        parts = (
            ids[start : start + _JOBS_PER_READ] for start in range(0, len(ids), _JOBS_PER_READ)
        )
        return [
            job for part in parts for job in self._ask(self._messages.ReadJobs(list(part))).jobs
        ]

    def shares_queue(self, batch: int, lines: Sequence[tuple[str, str | None]]) -> bool:
        return bool(self._ask(self._messages.CompareQueues(batch, list(lines))).is_shared)
