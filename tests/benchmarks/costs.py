"""What jobs cost besides time: processor time, WAL and disk."""

import psutil

from .programs import tally


def family(process):
    return [process, *process.children(recursive=True)]


def cpu_seconds(process):
    """The time of a process and all its descendants, including those that have ended."""
    while True:
        try:
            # The first four are user and system time: its own, and that of children it has reaped.
            return sum(sum(member.cpu_times()[:4]) for member in family(process))
        except psutil.NoSuchProcess as error:
            if error.pid == process.pid:
                raise


class CpuMeter:
    """Divides the processor time from now on by the jobs that run from now on."""

    def __init__(self, trial):
        self._trial = trial
        self._jobs = tally.count(trial.folder)
        self._seconds = self._read()

    def figures(self):
        jobs = tally.count(self._trial.folder) - self._jobs
        return {
            f"{part} µs/job": 1e6 * max(0, seconds - self._seconds[part]) / max(1, jobs)
            for part, seconds in self._read().items()
        }

    def _read(self):
        daemons = self._trial.daemons
        if not daemons:
            return {}  # A peer is being measured.
        supervisors = sum(sum(daemon.cpu_times()[:2]) for daemon in daemons)
        return {
            "PostgreSQL": cpu_seconds(psutil.Process(self._trial.lab.server.pid)),
            "supervisor": supervisors,
            "workers": sum(map(cpu_seconds, daemons)) - supervisors,
        }


def wal_bytes(trial):
    """All that the server has logged so far."""
    return trial.value("select (pg_current_wal_insert_lsn() - '0/0')::bigint")


def table_bytes(trial):
    """The size of the queue's tables, with their indexes."""
    return trial.value("select sum(pg_total_relation_size(relid))::bigint from pg_stat_user_tables")


def kept_bytes(trial):
    """Like `table_bytes`, without the space that deleted rows have left for later ones."""
    tables = trial.value("select string_agg(relid::regclass::text, ', ') from pg_stat_user_tables")
    trial.sql.execute(f"vacuum full {tables}")
    return table_bytes(trial)
