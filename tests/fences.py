"""The fenced blocks of a Markdown page."""

import re
import textwrap
from dataclasses import dataclass

FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *``` *$", re.MULTILINE)
# The address that pages give for a server.
USUAL_URL = re.compile(r"(http://)?(127\.0\.0\.1|localhost):8080")


@dataclass
class Block:
    place: str
    language: str
    marks: dict[str, str]
    text: str

    def aimed_at(self, server):
        return USUAL_URL.sub(lambda found: (found[1] or "") + server.url.split("/")[-1], self.text)


def blocks(page):
    text = page.read_text()
    for fence in FENCE.finditer(text):
        language, *marks = fence[1].split() or [""]
        line = text.count("\n", 0, fence.start()) + 1
        marks = dict(mark.partition("=")[::2] for mark in marks)
        yield Block(f"{page.name}:{line}", language, marks, textwrap.dedent(fence[2]))
