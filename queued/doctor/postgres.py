"""Checks of the database server."""

from __future__ import annotations

from collections.abc import Iterator

from queued.config.locate import Database
from queued.doctor.finding import Finding, Severity
from queued.errors import SchemaError
from queued.model.units import format_seconds
from queued.store.admin import grants, integrity, migrate
from queued.store.driver.session import Session
from queued.store.reports import server as server_report
from queued.system.printable import first_few

_WAKE_UP_TIMEOUT_S = 2
_LONG_OPEN_S = 60
_FAR_BEHIND = 10_000
_MAX_NAMED = 5
_COST_OF_OFF = {
    "fsync": "a power cut can lose accepted jobs and corrupt the database",
    "synchronous_commit": "a crash can lose accepted jobs and run finished ones again",
    "full_page_writes": "a power cut can corrupt the database, on most file systems",
    "autovacuum": "dead rows pile up and claims get slower",
}


def connection(session: Session) -> Iterator[Finding]:
    server = session.perform(server_report.server())
    where = f"PostgreSQL {server.version}, database {server.database}, role {server.role}"
    if server.read_only:
        fix = "Point the DSN at the primary, or turn default_transaction_read_only off."
        yield Finding("connection", Severity.PROBLEM, f"{where}: it is read-only.", fix)
    else:
        yield Finding("connection", Severity.OK, where)
    for name in server.switched_off:
        fix = f"Set {name} = on wherever it was turned off, and reload PostgreSQL."
        yield Finding("settings", Severity.WARNING, f"{name} is off: {_COST_OF_OFF[name]}.", fix)
    if not server.switched_off:
        yield Finding("settings", Severity.OK, "Commits are durable, and autovacuum is on")


def schema(session: Session) -> Finding:
    """Checks the schema's version, and that all of it is there."""
    name = session.database.schema
    try:
        migrate.require_current(session.perform(migrate.version(name)))
        if damage := session.perform(integrity.damage()):
            fix = "Let a restore that is running finish. Otherwise, run `queued migrate`."
            problem = f"The schema {name} is damaged: {first_few(damage, _MAX_NAMED)}."
            return Finding("schema", Severity.PROBLEM, problem, fix)
        session.perform(migrate.check(name))
    except SchemaError as error:
        return Finding("schema", Severity.PROBLEM, str(error))
    return Finding("schema", Severity.OK, f"{name} is at version {migrate.LATEST}")


def privileges(session: Session) -> Iterator[Finding]:
    """Reports privileges that a restore has left out."""
    for phrase in session.perform(grants.damage()):
        problem = f"The privileges were lost, as by `pg_restore --no-acl`: {phrase}."
        fix = "Run `queued migrate`, and `queued grant ROLE` for each application's role."
        yield Finding("privileges", Severity.PROBLEM, problem, fix)


def wake_ups(database: Database) -> Finding:
    if server_report.notifications_arrive(database, _WAKE_UP_TIMEOUT_S):
        return Finding("wake-ups", Severity.OK, "Notifications arrive")
    return Finding(
        "wake-ups",
        Severity.PROBLEM,
        "Wake-ups are not arriving, as happens behind a pooler such as PgBouncer in transaction "
        "mode. Jobs still run, but each may wait for daemon.poll_interval.",
        "Give the daemon a DSN that goes straight to PostgreSQL, or a pool in session mode. "
        "Producers can stay behind the pooler.",
    )


def vacuum(session: Session) -> Finding:
    blocker = session.perform(server_report.oldest_vacuum_blocker(_LONG_OPEN_S, _FAR_BEHIND))
    if blocker is None:
        return Finding("vacuum", Severity.OK, "No old transaction holds it back")
    quoted = "'" + blocker.name.replace("'", "''") + "'"
    what, ending = {
        "session": (f"The transaction of pid {blocker.name}", "select pg_terminate_backend({0})"),
        "prepared": (f"The prepared transaction {quoted}", "rollback prepared {1}"),
        "slot": (f"The replication slot {quoted}", "select pg_drop_replication_slot({1})"),
    }[blocker.kind]
    facts = [
        blocker.role and f"role {blocker.role}",
        blocker.application and f"application {blocker.application}",
        blocker.open_s and f"open for {format_seconds(round(blocker.open_s))}",
        f"{blocker.transactions_behind:,} transactions behind",
    ]
    return Finding(
        "vacuum",
        Severity.WARNING,
        f"{what} ({', '.join(str(fact) for fact in facts if fact)}) holds back vacuum, so the "
        "queue's tables grow.",
        f"Let it finish, or if it is abandoned: {ending.format(blocker.name, quoted)};",
    )
