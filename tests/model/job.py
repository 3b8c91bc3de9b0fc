"""A job as the model knows it. Times are whole hours since the start of the run."""

from dataclasses import dataclass, field
from math import inf

UNSUCCESSFUL = ("failed", "cancelled")
REFUSED = "refused"
LIMIT = "api"


@dataclass
class Step:
    wake_at: float = inf  # the end of a sleep, or of a signal's timeout
    is_signal: bool = False
    result: object = None  # of a signal
    children: tuple[int, ...] = ()
    to_retry: tuple[int, ...] = ()  # the children that the job's retry has yet to reach
    is_handled: bool = False  # The handler has gone on after a child failed.


@dataclass(eq=False)
class Job:
    # What the producer gave.
    name: str
    payload: object
    priority: int = 0
    max_attempts: int = 2
    delay: int = 0
    expires: float = inf
    max_delay: float = inf
    unique_key: str | None = None
    unique_for: float = -inf
    serial_key: str | None = None
    debounce_key: str | None = None
    group_key: str | None = None
    after: list[int] = field(default_factory=list)
    run_if: str = "all_completed"
    owner: str | None = None
    tenant: str | None = None
    queue: str | None = None
    is_confined: bool = False  # It came from a client of `as_owner`.

    # What has become of it.
    id: int = 0
    state: str = "pending"  # or "deleted"
    attempts: int = 0
    has_started: bool = False
    steps: dict[str, Step] = field(default_factory=dict)
    waits_for: str | None = None  # the step that has suspended it, or is about to
    parent_id: int | None = None
    cancels_group: bool = False
    enqueued_in_steps: tuple[int, ...] = ()
    version: int = 0  # The newer of two payloads has the higher one.
    commit: int = 0  # its place in the order of commits
    created_at: int = 0
    run_at: float = 0
    due_at: float = 0
    expires_at: float = inf
    deadline: float = inf  # from max_delay
    unique_until: float = -inf
    finished_at: float = inf
    may_come_back: bool = False  # A parent's failure cancelled it.
    may_jump_line: bool = False  # Another job has waited for it under an earlier id.
    retried_as: int | None = None
    latest_id: int = 0
    is_merged: bool = False

    @property
    def has_steps(self):
        return bool(self.steps)

    @property
    def age(self):
        return self.version, self.id

    @property
    def is_live(self):
        return self.state in ("pending", "running", "cancel_requested")

    @property
    def key(self):
        """Jobs with one key run one at a time."""
        if self.debounce_key:
            return "debounce", self.name, self.is_confined, self.owner, self.debounce_key
        return self.unique_key and ("unique", self.name, self._key_space, self.unique_key)

    @property
    def line(self):
        return self.serial_key and (self._key_space, self.serial_key)

    @property
    def _key_space(self):
        return self.owner if self.is_confined else None
