"""The `queued` command: parse, call, print. A command's module is imported only when it runs."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from typing import Any

import click

from queued.cli.exits import exit_for
from queued.cli.options import config_option
from queued.cli.sudo import drop_root_before
from queued.cli.terminal import print_err
from queued.errors import QueuedError

# Each command is the function of its name in the given module. The sentence opens its help.
COMMANDS = {
    "dev": ("dev", "Run on a private PostgreSQL; with no config, a demo."),
    "run": ("daemon", "Run the daemon in the foreground."),
    "check": ("daemon", "Check the config, and that every handler loads."),
    "reload": ("control", "Give the running daemon its new config and code."),
    "ping": ("control", "Exit 0 if the daemon on this host is responsive."),
    "call": ("call", "Run a handler once in this terminal, with no database."),
    "replay": ("call", "Run a stored job's handler in this terminal, and store nothing."),
    "migrate": ("schema", "Create or upgrade the schema."),
    "grant": ("schema", "Let a database role enqueue, read and cancel jobs."),
    "enqueue": ("enqueue", "Add a job, or a file of them."),
    "status": ("status", "Show the backlog, the failures and the daemons."),
    "jobs": ("jobs", "List jobs, the newest first."),
    "show": ("show", "Show one job, its attempts and what it waits for."),
    "logs": ("output", "Show what a job has printed and logged, by attempt."),
    "signal": ("signals", "Send a signal to a workflow, with optional data."),
    "cancel": ("changes", "Cancel pending jobs, and ask running ones to stop."),
    "reschedule": ("rescheduling", "Change the time or the priority of a pending job."),
    "retry": ("changes", "Run failed or cancelled jobs again."),
    "purge": ("changes", "Delete finished jobs."),
    "pause": ("pauses", "Pause a handler, a queue, a tenant, a limit or a schedule."),
    "resume": ("pauses", "End a pause."),
    "schedules": ("schedules", "Show when each schedule runs next; add, remove or run one."),
    "serve": ("serve", "Serve the HTTP API, the dashboard and metrics."),
    "token": ("tokens", "Create, list and revoke the tokens of `queued serve`."),
    "doctor": ("doctor", "Find what is wrong with this installation, and the fix."),
    "install": ("install", "Set up the systemd service, its user and its database."),
    "helpers": ("helpers", "Print the folder of the helpers for PHP and Node."),
    "completion": ("manuals", "Print the completion script for bash, zsh or fish."),
    "man": ("manuals", "Print the manual page."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS and cmd_name not in self.commands:
            module, summary = COMMANDS[cmd_name]
            command: click.Command = getattr(import_module(f"queued.cli.{module}"), cmd_name)
            command.short_help = summary
            command.help = f"{summary}\n\n    {command.help or ''}"
            for each in (command, *getattr(command, "commands", {}).values()):
                config_option(each)
                drop_root_before(each, cmd_name)
            self.add_command(command, cmd_name)
        return self.commands.get(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from queued.config.files import suggest

            ctx.fail(f"There is no command {args[0]!r}: {suggest(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except QueuedError as error:
            print_err(str(error))
            ctx.exit(exit_for(error))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@click.version_option(package_name="queued", message="queued %(version)s")
def main() -> None:
    """A job queue on PostgreSQL. New here? Run `queued dev`."""
