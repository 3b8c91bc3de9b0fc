"""`completion` and `man`, both made from the commands themselves."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from importlib.metadata import version

import click
from click.shell_completion import get_completion_class

from queued.cli.exits import Exit

_CLOSING_SECTIONS = {
    "FILES": {
        "/etc/queued/queued.toml": "The config of queued.service, with conf.d/*.toml beside it.",
        "/etc/queued/NAME/queued.toml": "The config of queued@NAME.service.",
        "/var/lib/queued": "The service's locks and control socket. Jobs are in PostgreSQL.",
    },
    "ENVIRONMENT": {
        "QUEUED_CONFIG": "The config file, unless --config names one.",
        "QUEUED_DSN": "The database, in place of the config's.",
        "QUEUED_SCHEMA": "The schema, in place of the config's.",
    },
    "EXIT STATUS": {
        str(Exit.DONE.value): "Done.",
        str(Exit.FAILED.value): "Failed.",
        str(Exit.USAGE.value): "Wrong usage.",
        str(Exit.CONFIG.value): "Bad configuration.",
    },
}


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Load it from your shell's start-up file, as in: eval "$(queued completion bash)" """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(ctx.find_root().command, {}, "queued", "_QUEUED_COMPLETE").source())


@click.command()
@click.pass_context
def man(ctx: click.Context) -> None:
    """Read it with: queued man | man -l -"""
    root = ctx.find_root()
    lines = [
        f'.TH QUEUED 1 "" "queued {version("queued")}"',
        ".SH NAME",
        r"queued \- a job queue daemon on PostgreSQL",
        ".SH SYNOPSIS",
        _roff(f"queued {' '.join(root.command.collect_usage_pieces(root))}"),
        ".SH OPTIONS",
        *_definitions(_options(root)),
        ".SH COMMANDS",
        *_commands(root, "queued", common=_options(root)),
    ]
    for title, entries in _CLOSING_SECTIONS.items():
        lines += [f".SH {title}", *_definitions(entries.items())]
    click.echo("\n".join(lines))


def _commands(parent: click.Context, prefix: str, common: list[tuple[str, str]]) -> Iterator[str]:
    group = parent.command
    if not isinstance(group, click.Group):
        return
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        assert command
        ctx = click.Context(command, parent, name)
        yield ".SS " + _roff(" ".join([prefix, name, *command.collect_usage_pieces(ctx)]))
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            if words := paragraph.replace("\b", "").split():
                yield from (".PP", _roff(" ".join(words)))
        yield from _definitions(option for option in _options(ctx) if option not in common)
        yield from _commands(ctx, f"{prefix} {name}", common)


def _options(ctx: click.Context) -> list[tuple[str, str]]:
    options = (each for each in ctx.command.get_params(ctx) if isinstance(each, click.Option))
    return [record for option in options if (record := option.get_help_record(ctx))]


def _definitions(entries: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in entries:
        yield from (".TP", rf"\fB{_roff(term)}\fR", _roff(meaning))


def _roff(text: str) -> str:
    for character, escape in (("\\", r"\e"), ("-", r"\-"), ('"', r"\(dq"), ("`", r"\(ga")):
        text = text.replace(character, escape)
    return rf"\&{text}" if text.startswith((".", "'")) else text
