"""Follows jobs for all open event streams at once, so that streams hold no connection."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field

from queued.errors import QueuedError
from queued.model.job import Job
from queued.store.admin import tokens
from queued.store.admin.tokens import Role, Token
from queued.store.driver.session import AsyncSession
from queued.store.queue import jobs
from queued.store.queue.selection import Selection
from queued.store.reports import job_summaries

MAX_STREAMS_PER_TOKEN = 1000
_POLL_INTERVAL_S = 0.25
_KEEP_ALIVE_S = 15


@dataclass(eq=False)
class _Follower:
    token: Token
    job: Job  # only the latest, so a slow reader skips changes and nothing piles up
    fingerprint: bytes | None = None
    ended: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def show(self, job: Job, fingerprint: bytes) -> None:
        if self.token.role is not Role.OPERATOR:
            job = job.for_owner()
        self.fingerprint = fingerprint
        if job != self.job:
            self.job = job
            self.changed.set()

    def end(self) -> None:
        self.ended = True
        self.changed.set()


class Streams:
    def __init__(self, session: AsyncSession) -> None:
        self._session = session
        self._followers: set[_Follower] = set()
        self._closed = False

    def open_for(self, token: Token) -> int:
        return sum(follower.token.id == token.id for follower in self._followers)

    async def follow(self, job: Job, token: Token) -> AsyncGenerator[Job | None, None]:
        """Yields the job, then each change until it is final. None means: send a keep-alive."""
        follower = _Follower(token, job, ended=self._closed)
        self._followers.add(follower)
        try:
            yield job
            while not (job.state.final or follower.ended):
                with suppress(TimeoutError):
                    await asyncio.wait_for(follower.changed.wait(), _KEEP_ALIVE_S)
                follower.changed.clear()
                seen, job = job, follower.job
                yield None if job is seen else job
        finally:
            self._followers.remove(follower)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL_S)
            if self._followers:
                with suppress(QueuedError):  # streams wait through an outage
                    await self._poll(list(self._followers))

    async def _poll(self, followers: list[_Follower]) -> None:
        perform = self._session.perform
        allowed = await perform(tokens.unrevoked({each.token.id for each in followers}))
        fingerprints = await perform(
            job_summaries.fingerprints({each.job.id for each in followers})
        )
        outdated = []
        for follower in followers:
            if follower.token.id not in allowed or follower.job.id not in fingerprints:
                follower.end()
            elif follower.fingerprint != fingerprints[follower.job.id]:
                outdated.append(follower)
        if ids := list({follower.job.id for follower in outdated}):
            found = await perform(jobs.find(Selection(ids=ids), len(ids), diagnostics=True))
            by_id = {job.id: job for job in found}
            for follower in outdated:
                if job := by_id.get(follower.job.id):
                    follower.show(job, fingerprints[job.id])

    def close(self) -> None:
        self._closed = True
        for follower in self._followers:
            follower.end()
