"""`doctor`."""

from __future__ import annotations

import click

from queued.cli.exits import Exit
from queued.cli.options import json_option, named_config
from queued.cli.terminal import print_json
from queued.doctor import Finding, Severity, examine
from queued.system.printable import visible

_COLOURS = {Severity.OK: "green", Severity.WARNING: "yellow", Severity.PROBLEM: "red"}


@click.command()
@json_option
@click.pass_context
def doctor(ctx: click.Context, as_json: bool) -> None:
    """It changes nothing. The exit status is 1 if there is a problem, or 78 if that is in the
    config or a handler; warnings leave it at 0.
    """
    findings = []
    for finding in examine(named_config()):
        findings.append(finding)
        if not as_json:
            _show(finding)
    if as_json:
        print_json(findings)
    if failed := {each.check for each in findings if each.verdict is Severity.PROBLEM}:
        ctx.exit(Exit.CONFIG if failed & {"config", "handlers"} else Exit.FAILED)


def _show(finding: Finding) -> None:
    verdict = click.style(f"{finding.verdict:<8}", fg=_COLOURS[finding.verdict])
    lines = finding.summary.split("\n") + ([f"Fix: {finding.fix}"] if finding.fix else [])
    click.echo(f"{verdict} {finding.check:<11} " + f"\n{'':<21}".join(map(visible, lines)))
