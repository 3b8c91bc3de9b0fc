"""The listing of `queued schedules`: the config's schedules, and what the database knows."""

from __future__ import annotations

from datetime import UTC, datetime

from queued.cli.options import connect, load_config, named_config
from queued.cli.terminal import counted, print_err, print_out, span
from queued.config.cron import zone_named
from queued.config.locate import find_config
from queued.errors import ConfigError, DatabaseError
from queued.model.schedule import StoredSchedule
from queued.model.values import checked_text
from queued.store.queue import pauses, schedules
from queued.store.reports.schedule_entries import (
    Entry,
    Key,
    PauseEnds,
    from_settings,
    from_stored,
    pause_ends,
    with_history,
)


def gather(owner: str | None, limit: int, moment: datetime, count: int) -> list[Entry]:
    """The config's schedules come first. Either the config or the database may be absent."""
    has_config = owner is None and find_config(named_config()) is not None
    configured = load_config().schedules if has_config else {}
    paused: PauseEnds = {}
    try:
        stored = _read(None if owner is None else checked_text(owner, "owner"), limit)
    except (ConfigError, DatabaseError) as error:
        if not has_config:
            raise
        print_err(f"Only the config's schedules are shown. {error}")
        stored = []
    else:
        paused = _read_pauses()

    entries: dict[Key, Entry] = {
        (None, name): from_settings(each, moment, count, paused)
        for name, each in configured.items()
    }
    for each in stored:
        key = (each.owner, each.name)
        if key in entries and each.in_config:
            entries[key] = with_history(entries[key], each)
        else:  # One that is about to be replaced by the config's is shown beside it.
            entries[each.owner or "", each.name] = from_stored(each, moment, count, paused)
    return list(entries.values())


def _read_pauses() -> PauseEnds:
    try:
        found = connect().session.perform(pauses.pauses())
    except DatabaseError as error:  # An application's role may read schedules, but not pauses.
        print_err(f"Pauses are not shown. {error}")
        return {}
    return pause_ends(found)


def _read(owner: str | None, limit: int) -> list[StoredSchedule]:
    perform = connect().session.perform
    made = perform(schedules.find(owner, in_config=False, limit=limit + 1))
    if len(made) > limit:
        print_err(f"More than {limit:,} were made at run time: raise --limit, or give --owner.")
    return perform(schedules.find(owner, in_config=True, limit=100_000)) + made[:limit]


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
