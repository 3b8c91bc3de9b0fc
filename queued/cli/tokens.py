"""`token create`, `token list` and `token revoke`."""

from __future__ import annotations

import click

from queued.cli.options import connect, json_option
from queued.cli.terminal import counted, local_time, print_json, print_out, table
from queued.errors import InvalidValue, QueuedError
from queued.model.options import MAX_ID
from queued.store.admin import tokens
from queued.store.admin.tokens import Role


@click.group()
def token() -> None:
    """Tokens are stored as hashes, and changes hold at once."""


@token.command()
@click.argument("name")
@click.option("--handlers", metavar="A,B", multiple=True, help="It may enqueue only these.")
@click.option("--signals", metavar="A,B", multiple=True, help="It may send these; by default none.")
@click.option("--max-priority", type=int, metavar="N", help="The highest it may set; by default 0.")
@click.option("--max-pending", type=int, metavar="N", help="The most pending jobs NAME may have.")
@click.option("--operator", is_flag=True, help="It sees and does everything, and signs in.")
@click.option("--metrics", is_flag=True, help="It may only read /metrics.")
def create(
    name: str,
    handlers: tuple[str, ...],
    signals: tuple[str, ...],
    operator: bool,
    metrics: bool,
    **limits: int | None,
) -> None:
    """Print a new token, once. Its jobs are owned by NAME, and it sees no others.

    Without --handlers it can start any handler. With it, it can also retry and reschedule only
    those.

    A request above --max-priority gets 403, and a higher default or retried priority is lowered to
    it. Operators' tokens, and those created under schema 1, have no such limit.

    --max-pending is from 1 to 1,000,000, and by default there is no limit. An enqueue or a retry
    beyond it gets 429 and stores nothing, unless its unique_key returns an existing job. All of
    NAME's pending jobs count, whoever enqueued them, which takes about 0.1 ms per 1,000. The limit
    is exact at PostgreSQL's default isolation level. At a stricter one, each additional server can
    admit one extra job.
    """
    if bool(handlers) + operator + metrics > 1:
        raise InvalidValue("Give only one of --handlers, --operator and --metrics.")
    if (operator or metrics) and (signals or any(each is not None for each in limits.values())):
        raise InvalidValue(
            "--signals, --max-priority and --max-pending do not go with --operator or --metrics."
        )
    role = Role.OPERATOR if operator else Role.METRICS if metrics else Role.APPLICATION
    new = tokens.create(name, role, _names(handlers) or None, signals=_names(signals), **limits)
    print_out(connect().session.perform(new))


def _names(lists: tuple[str, ...]) -> list[str]:
    return [each.strip() for listed in lists for each in listed.split(",")]


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    found = connect().session.perform(tokens.list_all())
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                t.id,
                t.name,
                t.role,
                local_time(t.created_at),
                t.max_priority,
                t.max_pending,
                t.handlers and ", ".join(t.handlers),
                ", ".join(t.signals) or None,
            )
            for t in found
        ]
        limits = ("MAX PRIORITY", "MAX PENDING")
        headings = ("ID", "NAME", "ROLE", "CREATED", *limits, "HANDLERS", "SIGNALS")
        click.echo(table(headings, rows, right=("ID", *limits)))
    else:
        print_out("There are no tokens. Make one with `queued token create NAME`.")


@token.command()
@click.argument("name")
@click.option("--id", "only_id", type=click.IntRange(1, MAX_ID), help="Only this one of them.")
def revoke(name: str, only_id: int | None) -> None:
    """Revoke NAME's tokens, and end their streams and sign-ins. Its jobs stay.

    To replace a token without a gap, create a second of the same name, deploy it, and revoke the
    first by its --id.
    """
    count = connect().session.perform(tokens.revoke(name, only_id))
    if not count:
        which = "no token" if only_id is None else f"no token {only_id}"
        raise QueuedError(f'"{name}" has {which}: `queued token list` shows them.')
    print_out(f"Revoked {counted(count, 'token')} of {name}.")
