"""Random workflows, one interpreter for them, and two worlds to run them in.

A workflow is a list of nodes, and a node is a tuple of its kind, its name and its parts. `trace` is
all that a branch has learned so far, and each effect records it.
"""

import asyncio
import contextvars
import inspect
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import queued
from queued.protocol.steps import SIGNAL, Child, Stored

ERRORS = {"key": KeyError, "os": ConnectionError}
CAUGHT = [KeyError, OSError, queued.JobFailed, Exception]


def generate(random, swallows):
    names = map(str, itertools.count())

    def block(depth, is_alone):
        return [node(depth, is_alone) for _ in range(random.randint(1, 3))]

    def node(depth, is_alone):
        name = next(names)
        kinds = ["step"] * 5 + ["fail", "sleep", "signal", "call"] + ["crash"] * is_alone
        kinds += (["try"] * 5 + ["loop", "nest", "nest", "gather", "group", "threads"]) * (
            depth > 0
        )
        match kind := random.choice(kinds):
            case "step":
                return kind, name, random.choice([0, 0, 0.001])
            case "fail":
                return kind, name, random.choice(list(ERRORS))
            case "signal" | "call":
                return kind, name + random.choice(["", "", "!"])  # With "!", it ends badly.
            case "try":
                caught = BaseException if swallows else random.choice(CAUGHT)
                body, handler, final = (block(depth - 1, is_alone) for _ in range(3))
                return kind, name, body, caught, handler, final * random.randint(0, 1)
            case "loop" | "nest":
                return kind, name, block(depth - 1, is_alone)
            case "gather" | "group" | "threads":
                return kind, name, [block(depth - 1, False) for _ in range(2)]
        return kind, name

    return block(3, True)


def finish(coroutine):
    """Runs the interpreter as sync code."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("Sync code has awaited.")


class Branch:
    def __init__(self, world, job, is_async, trace=(), failed=()):
        self.world, self.job, self.is_async = world, job, is_async
        self.trace, self.failed = list(trace), list(failed)

    def fork(self, is_async):
        return Branch(self.world, self.job, is_async, self.trace, self.failed)

    async def outcome(self, block, prefix=""):
        """An error that left a branch would race with the others even without a suspension."""
        try:
            await self.run(block, prefix)
        except Exception as error:
            self.trace.append(f"ended by {type(error).__name__}")
        return self.trace

    async def run(self, block, prefix):
        for kind, name, *parts in block:
            await getattr(self, f"_{kind}")(prefix + name, *parts)

    async def _as_step(self, name, function):
        if self.is_async:
            return await self.job.astep(name, function)
        return self.job.step(name, lambda: finish(function()))

    async def _step(self, name, delay_s):
        async def function():
            await asyncio.sleep(delay_s) if self.is_async else time.sleep(delay_s)
            self.world.effect(name, self.trace, self.failed)
            return name

        self.trace.append(await self._as_step(name, function))

    async def _fail(self, name, error):
        async def function():
            if name not in self.world.handled:  # Once a fallback has run, it would succeed.
                raise ERRORS[error](name)
            self.world.effect(f"{name} again", self.trace, [])

        try:
            await self._as_step(name, function)
        except Exception:
            self.failed.append(name)
            raise

    async def _sleep(self, name):
        self.job.sleep(name, "1h")

    async def _signal(self, name):
        job = self.job
        data = await job.await_signal(name, "1h") if self.is_async else job.wait_signal(name, "1h")
        self.trace.append(data)

    async def _call(self, name):
        job, child = self.job, queued.NewJob("child", self.trace)
        self.trace.append(await job.acall(name, child) if self.is_async else job.call(name, child))

    async def _crash(self, name):
        self.world.crash(name, self.job)

    async def _try(self, name, body, caught, handler, final):
        try:
            await self.run(body, f"{name}/")
        except caught as error:
            self.trace.append(type(error).__name__)
            await self.run(handler, f"{name}/")
        finally:
            await self.run(final, f"{name}/")

    async def _loop(self, name, body):
        for turn in range(2):
            await self.run(body, f"{name}.{turn}/")

    async def _nest(self, name, body):
        async def function():
            await (inner := self.fork(self.is_async)).run(body, f"{name}/")
            return inner.trace

        self.trace = await self._as_step(name, function)

    async def _gather(self, name, blocks, join=asyncio.gather):
        async def branches():
            return await join(*(self.fork(True).outcome(each, f"{name}/") for each in blocks))

        self._join(await branches() if self.is_async else asyncio.run(branches()))

    async def _group(self, name, blocks):
        async def join(*branches):
            async with asyncio.TaskGroup() as group:
                tasks = list(map(group.create_task, branches))
            return [task.result() for task in tasks]

        await self._gather(name, blocks, join)

    async def _threads(self, name, blocks):
        def branch(block):
            return finish(self.fork(False).outcome(block, f"{name}/"))

        if self.is_async:
            self._join(await asyncio.gather(*(asyncio.to_thread(branch, each) for each in blocks)))
            return
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(*self.world.in_thread(branch), each) for each in blocks]
        self._join([future.result() for future in futures])

    def _join(self, traces):
        self.trace += [item for trace in traces for item in trace[len(self.trace) :]]


class Uninterrupted:
    """A world, and its job, in which nothing waits or crashes and nothing is stored."""

    def __init__(self, copies_context):
        self.effects, self.handled = [], set()
        self._copies_context = copies_context

    def in_thread(self, function):
        return [contextvars.copy_context().run, function] if self._copies_context else [function]

    def effect(self, name, trace, failed):
        self.effects.append((name, list(trace)))
        self.handled.update(failed)

    def crash(self, name, job):
        pass

    def step(self, name, function):
        return function()

    async def astep(self, name, function):
        return await value if inspect.isawaitable(value := function()) else value

    def sleep(self, name, duration):
        pass

    def wait_signal(self, name, timeout):
        if name.endswith("!"):
            raise queued.WaitTimeout("late")
        return name

    async def await_signal(self, name, timeout):
        return self.wait_signal(name, timeout)

    def call(self, name, child):
        self.effect(name, [child.encoded], [])
        if name.endswith("!"):
            raise queued.JobFailed(queued.Job.deleted(1, "child"))
        return name

    async def acall(self, name, child):
        return self.call(name, child)


class Killed(BaseException):
    pass


class Interrupted(Uninterrupted):
    """A world that is also a job's `StepStore`. Only the wait that suspends it ends."""

    is_durable = True
    skips_sleeps = False

    def __init__(self, copies_context):
        super().__init__(copies_context)
        self.rows, self.ended_waits, self.crashes = {}, set(), set()
        self.is_dead = False
        self.daemon = SimpleNamespace(steps=self, is_cancel_requested=lambda _: False)

    def _check_alive(self):
        if self.is_dead:
            raise Killed

    def crash(self, name, job):
        """A crash may repeat a running step, and a suspension may have left one running."""
        if name not in self.crashes and not self.is_dead and job.step_state.ending is None:
            self.crashes.add(name)
            self.is_dead = True
        self._check_alive()

    def effect(self, name, trace, failed):
        self._check_alive()
        super().effect(name, trace, failed)

    def end_wait(self, name):
        self.ended_waits.add(name)
        step = self.rows[name]._replace(sleep_s=0)
        if step.kind == SIGNAL:
            ending = {"error": "timeout"} if name.endswith("!") else {"result": f'"{name}"'}
            step = step._replace(**ending)
        self.rows[name] = step

    def load(self, job_id):
        return list(self.rows.values())

    def store(self, batch, job_id, steps):
        self._check_alive()
        self.rows.update({step.name: step for step in steps})
        return Stored(steps[-1])

    def start_children(self, batch, job_id, steps, children, is_cleaning_up):
        self.effect(steps[-1].name, children[0].payloads, [])
        return bool(self.store(batch, job_id, steps))

    def children(self, job_id, name):
        state = "failed" if name.endswith("!") else "completed"
        return [Child(1, state if name in self.ended_waits else None, f'"{name}"')], False

    def jobs(self, ids):
        return []
