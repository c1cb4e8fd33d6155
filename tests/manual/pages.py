"""The manual's pages, and the code in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path
    for pattern in ["*.md", "docs/**/*.md", "datasets/**/*.md", "experiments/*.md"]
    for path in ROOT.glob(pattern)
)
CANNOT_RUN = re.compile(r"# needs (remote data|an accelerator)")


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    """Each block's language and code. A mark leaves out its line or, if it opens it, the block."""
    text = page.read_text(encoding="utf-8").replace("\\\n", "")
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language != "text" and not CANNOT_RUN.match(code):
            yield language, "\n".join(x for x in code.splitlines() if not CANNOT_RUN.search(x))


def commands(page):
    scripts = [code for language, code in blocks(page) if language == "sh"]
    return [shlex.split(line, comments=True) for code in scripts for line in code.splitlines()]
