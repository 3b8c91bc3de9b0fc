"""The settings of queued's own connections, which replace those of the role and the database."""

from __future__ import annotations

from queued.store.driver.statement import Statement

# Results arrive in binary, so these matter for SQL text and for values that the server turns into
# text, as in JSON. PgBouncer keeps the first group for each client separately.
_KEPT_BY_POOLERS = {"datestyle": "iso", "timezone": "utc", "standard_conforming_strings": "on"}
SESSION_SETTINGS = {
    **_KEPT_BY_POOLERS,
    "intervalstyle": "postgres",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    "array_nulls": "on",
    "quote_all_identifiers": "off",
    "search_path": "pg_catalog, pg_temp",
    "jit": "off",  # Compiling a query on the view `jobs` takes longer than running it.
}


def setup(reported_pid: int) -> Statement:
    """Applies the settings, and returns whether the connection is direct.

    A pooler reports a made-up pid. Behind one, other settings would leak to its other clients.
    """
    is_direct = f"pg_catalog.pg_backend_pid() = {reported_pid:d}"
    changes = (
        f"case when {'true' if name in _KEPT_BY_POOLERS else is_direct}"
        f" then pg_catalog.set_config('{name}', '{value}', false) end"
        for name, value in SESSION_SETTINGS.items()
    )
    return Statement(f"select {is_direct}, {', '.join(changes)}", timeout_s=10)
