"""Writes docs/configuration.md from the settings: `python -m tools.config_reference`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic.fields import FieldInfo

from queued.config.locate import DATABASE_SETTINGS
from queued.config.settings import (
    DaemonSettings,
    Handler,
    Limit,
    Log,
    QueueSettings,
    Retention,
    Schedule,
    Settings,
)

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"

_OPENING = """\
# Configuration

<!-- Written by `python -m tools.config_reference`, from queued/config/. Edit it there. -->

To tell the daemon which database to use and which handlers to run, write a `queued.toml`:

```toml
[database]
dsn = "postgresql://app@db.example.com/app"

[handlers.send-welcome]
call = "app.mail:send_welcome"
```

Run `queued check` to test it. It reports every mistake, including unknown keys, with the file, the
key and the fix.

queued reads the first of `--config FILE`, `$QUEUED_CONFIG`, `./queued.toml` and
`/etc/queued/queued.toml`. Files in `conf.d/*.toml` beside it can add queues, limits, handlers and
schedules. Each name may be defined only once.

## Values

| Kind | Written as |
|---|---|
| Duration | A number of seconds, or `"250ms"`, `"5m"`, `"1h 30min"`, `"2 days"`, up to 100 years. \
A capital `M` is refused: write `min` or `months`. |
| Size | `"512M"`, `"2G"`, in powers of 1024. |
| Path | Relative to the file that it is written in. So is a command's program if it has a slash; \
its arguments are passed as written. |
| Limit | `"none"` removes the limit, even if `[defaults]` sets one. |
"""

_DATABASE = """\
queued uses the first of these that is set:

1. the DSN given to `Client(dsn)`, in which case no config is read;
2. `$QUEUED_DSN`;
3. `dsn` or `dsn_file`;
4. the systemd credential named `dsn`;
5. the private database of `queued dev`, if `.queued` is in the current folder or beside the config;
6. the default below, if there is a config.

If that database is unreachable, queued reports an error and does not try the next.
`$QUEUED_SCHEMA` overrides `schema`. A URL may name a driver, as SQLAlchemy's
`postgresql+psycopg://` does.

Give each application its own `schema`. If two share one and define the same handler or schedule
differently, `queued doctor` and the log warn you. To allow for rolling deploys, the warning waits
15 minutes if both daemons' handlers come from the same top-level package.
"""

_HANDLERS = """\
`NAME` is the name that producers enqueue. Quote one that has dots: `[handlers."mail.send"]`.
`[defaults]` sets any of these keys for all handlers, except `call` and `command`. A handler's table
with neither of those two overrides the settings of the [task](tasks.md#settings) of that name.
A handler also takes the four keys of [`[limits.NAME]`](#limitsname), as limits of its own.

Its own `env` wins over the `env` in `[defaults]`, and that wins over its `env_file` (or else the
one in `[defaults]`).

In an `env_file`, `$NAME`, `${NAME}`, `${NAME:-default}` and `~/` expand as in a shell, from earlier
lines and then from the variables that handlers inherit. Text in single quotes is kept as written.
An unset variable, `$(...)`, a backslash outside quotes, or an escape such as `\\n` in double quotes
is an error that names the line. For a line break, type a real one inside the quotes.
"""

_SECTIONS: tuple[tuple[str, type[Settings], str], ...] = (
    ("[daemon]", DaemonSettings, ""),
    ("[log]", Log, ""),
    (
        "[retention]",
        Retention,
        "A key that is left out keeps [its last value](operating.md#disk-space-and-backups).\n",
    ),
    (
        "[queues.NAME]",
        QueueSettings,
        "A queue is a pool of slots, each of which runs one job. `default` always exists.\n",
    ),
    (
        "[limits.NAME]",
        Limit,
        "The handlers that name it as their `limit` share these numbers. "
        "See [Limits](limits.md#max_running-and-rate_limit).\n",
    ),
    ("[handlers.NAME]", Handler, _HANDLERS),
    (
        "[schedules.NAME]",
        Schedule,
        "A cron line that names its hour and minute fires once on the days when clocks change.\n"
        "A range may wrap around, as `fri-mon` and `22-2` do. A step starts again with its field,\n"
        "so `*/45` fires at minutes 0 and 45, and `*/90` is refused: use `every` for those.\n",
    ),
)


def render() -> str:
    database = [(key, _literal(value), help) for key, (value, help) in DATABASE_SETTINGS.items()]
    parts = [_OPENING, _section("[database]", _DATABASE, database)]
    for title, model, introduction in _SECTIONS:
        shared = Limit.file_keys() if model is Handler else ()
        fields = {key: model.model_fields[key] for key in model.file_keys() if key not in shared}
        rows = [(key, _default(field), str(field.description)) for key, field in fields.items()]
        parts.append(_section(title, introduction, rows))
    return "\n".join(parts)


def _section(title: str, introduction: str, rows: Iterable[tuple[str, str, str]]) -> str:
    table = "| Key | Default | Meaning |\n|---|---|---|\n"
    table += "".join(f"| `{key}` | {default} | {help} |\n" for key, default, help in rows)
    return "\n".join(part for part in (f"## `{title}`\n", introduction, table) if part)


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else field.title or _literal(field.default)


def _literal(value: object) -> str:
    return "" if value is None else f"`{json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
