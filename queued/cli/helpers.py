"""`helpers`, which finds the files that PHP and Node programs load."""

from __future__ import annotations

from pathlib import Path

import click


@click.command()
def helpers() -> None:
    """It has queued.php, piecesphp.php and queued.cjs. Load them from there, or copy them."""
    click.echo(Path(__file__).parents[1] / "helpers")
