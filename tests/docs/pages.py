"""Reads the manual's code blocks. `test_pages` says what is done with them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"

_BLOCK = re.compile(
    r"(?P<left_out><!-- not run: [^\n]+ -->\s*)?"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
_FILE_NAME = re.compile(r"# ([\w./-]+\.(?:py|toml))\n")


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    file: str | None  # as its first line names it


def blocks(page):
    source = page.read_text()
    return [
        Block(
            source.count("\n", 0, found.start("text")) + 1,
            found["language"],
            text := textwrap.dedent(found["text"]),
            (named := _FILE_NAME.match(text)) and named[1].lstrip("/"),
        )
        for found in _BLOCK.finditer(source)
        if found["language"] in ("python", "toml", "sql") and not found["left_out"]
    ]


def write_files(page, folder):
    """A block that names a file which exists is added to its end."""
    for block in blocks(page):
        if block.file:
            path = folder / block.file
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(f"\n{block.text}")
