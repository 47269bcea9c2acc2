"""The manual's links lead somewhere, and its commands are ones that the program takes."""

import re
import shlex
from pathlib import Path

import pytest

from tf_lifelong.cli.parser import build_parser

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_has_its_target(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_example_command_is_understood():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    lines = re.findall(r"^tf-lifelong ([^\[\n]+)$", text, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        words = shlex.split(line, comments=False)
        words = words[: words.index("#")] if "#" in words else words
        assert build_parser().parse_args(words).command == words[0]
