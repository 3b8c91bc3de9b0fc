"""The listing of `queued schedules`: the config's schedules, and what the database knows."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime

from queued.cli.options import connect, load_config, named_config
from queued.cli.terminal import counted, print_err, print_out, span
from queued.config.cron import zone_named
from queued.config.locate import find_config
from queued.config.schedules import stored_times
from queued.config.settings import Schedule
from queued.errors import ConfigError, DatabaseError, InvalidValue
from queued.model.job import State
from queued.model.schedule import StoredSchedule
from queued.model.values import checked_text
from queued.store.queue import pauses, schedules

_Key = tuple[str | None, str]  # a schedule's owner and name


@dataclass(frozen=True)
class Entry:
    """One schedule of the listing, with the fields of its JSON."""

    name: str
    handler: str | None
    description: str
    timezone: str
    next_runs: list[datetime]
    in_config: bool = True
    owner: str | None = None
    tenant: str | None = None
    last_job_id: int | None = None
    last_job_at: datetime | None = None
    last_job_state: State | None = None
    skipped: int = 0
    last_skipped_at: datetime | None = None
    problem: str | None = None
    paused: bool = False
    paused_until: datetime | None = None


def gather(owner: str | None, limit: int, moment: datetime, count: int) -> list[Entry]:
    """The config's schedules come first. Either the config or the database may be absent."""
    has_config = owner is None and find_config(named_config()) is not None
    configured = load_config().schedules if has_config else {}
    try:
        stored = _read(None if owner is None else checked_text(owner, "owner"), limit)
    except (ConfigError, DatabaseError) as error:
        if not has_config:
            raise
        print_err(f"Only the config's schedules are shown. {error}")
        stored, paused = [], {}
    else:
        paused = _read_pauses()

    def start(key: _Key) -> datetime:
        """Slots before the end of a pause are skipped."""
        return max(moment, paused.get(key) or moment)

    entries: dict[_Key, Entry] = {
        (None, name): _entry(each, start((None, name)), count) for name, each in configured.items()
    }
    for each in stored:
        key = (each.owner, each.name)
        if key in entries and each.in_config:
            entries[key] = _with_history(entries[key], each)
        else:  # One that is about to be replaced by the config's is shown beside it.
            entries[each.owner or "", each.name] = from_stored(each, start(key), count)
    return [_with_pause(entry, paused) for entry in entries.values()]


def _read_pauses() -> dict[_Key, datetime | None]:
    """The end of each schedule's pause, if it has one."""
    try:
        found = connect().session.perform(pauses.pauses())
    except DatabaseError as error:  # An application's role may read schedules, but not pauses.
        print_err(f"Pauses are not shown. {error}")
        return {}
    return {(p.owner, p.name): p.ends_at for p in found if p.kind is pauses.Kind.SCHEDULE}


def _with_pause(entry: Entry, paused: dict[_Key, datetime | None]) -> Entry:
    if (key := (entry.owner, entry.name)) not in paused:
        return entry
    runs = entry.next_runs if paused[key] else []
    return replace(entry, paused=True, paused_until=paused[key], next_runs=runs)


def _read(owner: str | None, limit: int) -> list[StoredSchedule]:
    perform = connect().session.perform
    made = perform(schedules.find(owner, in_config=False, limit=limit + 1))
    if len(made) > limit:
        print_err(f"More than {limit:,} were made at run time: raise --limit, or give --owner.")
    return perform(schedules.find(owner, in_config=True, limit=100_000)) + made[:limit]


def from_stored(stored: StoredSchedule, moment: datetime, count: int) -> Entry:
    try:
        times = stored_times(stored.cron, stored.every, stored.timezone)
    except InvalidValue as error:
        stored = replace(stored, problem=str(error))
        entry = Entry("", None, "at times that cannot be read", "UTC", [])
    else:
        entry = _entry(times, moment, count)
    entry = replace(entry, name=stored.name, handler=stored.handler, tenant=stored.tenant)
    return _with_history(entry, stored)


def _with_history(entry: Entry, stored: StoredSchedule) -> Entry:
    in_both = {field.name for field in fields(Entry)} & {field.name for field in fields(stored)}
    names = in_both - {"name", "handler", "timezone", "tenant"}
    return replace(entry, **{name: getattr(stored, name) for name in names})


def _entry(schedule: Schedule, moment: datetime, count: int) -> Entry:
    zone = zone_named(schedule.timezone)
    try:
        runs = [(moment := schedule.next_after(moment)).astimezone(zone) for _ in range(count)]
    except (OverflowError, ValueError):
        raise InvalidValue(
            "Those runs are outside the calendar: lower --from or --count."
        ) from None
    words = schedule.describe()
    return Entry(
        schedule.name, schedule.handler, words, schedule.timezone, runs, tenant=schedule.tenant
    )


def show(entries: list[Entry], *, is_from_now: bool) -> None:
    if not entries:
        print_out("There are no schedules.")
    for entry in entries:
        _show(entry, datetime.now(UTC) if is_from_now else None)


def _show(entry: Entry, now: datetime | None) -> None:
    def when(moment: datetime) -> str:
        return f"{moment.astimezone(zone_named(entry.timezone)):%a %Y-%m-%d %H:%M:%S %Z}"

    notes = [] if entry.in_config else ["made at run time"]
    notes += [f"owner {entry.owner}"] if entry.owner else []
    notes += [f"tenant {entry.tenant}"] if entry.tenant not in (None, entry.owner) else []
    heading = f"{entry.name}: runs {entry.handler or 'its handler'} {entry.description}"
    print_out("; ".join([heading, *notes]))
    if entry.paused:
        end = when(entry.paused_until) if entry.paused_until else "it is resumed"
        print_out(f"    Paused until {end}")
    for run in entry.next_runs:
        print_out(f"    {when(run)}" + (f"  in {span((run - now).total_seconds())}" if now else ""))
    if entry.last_job_at:
        state = entry.last_job_state or "no longer kept"
        print_out(f"    Last job: {entry.last_job_id}, {state}, for {when(entry.last_job_at)}")
    if entry.last_skipped_at:
        print_out(
            f"    Skipped: {counted(entry.skipped, 'slot')}, last on {when(entry.last_skipped_at)}"
        )
    if entry.problem:
        print_out(f"    Cannot be fired: {entry.problem}")
