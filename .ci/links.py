"""Fails if a link in the manual, or a page that the code names, leads nowhere. Run it from the repository's root."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)")
NAMED_PAGE = re.compile(r"\bdocs/[\w/-]+\.md")


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def dead_links(file: Path) -> Iterator[str]:
    if file.suffix != ".md":
        yield from (page for page in NAMED_PAGE.findall(file.read_text()) if not Path(page).exists())
        return
    for path, anchor in LINK.findall(CODE_BLOCK.sub("", file.read_text())):
        page = file.parent / path if path else file
        if not page.exists() or (anchor and anchor not in anchors(page)):
            yield f"{path}#{anchor}".removesuffix("#")


def main() -> int:
    listed = subprocess.check_output(["git", "grep", "-lIE", r"\]\(|docs/", "--", ":!*.jsonl"], text=True)
    dead = [f"{file}: {link} leads nowhere" for file in listed.splitlines() for link in dead_links(Path(file))]
    print(*dead, sep="\n", end="\n" if dead else "")
    return 1 if dead else 0


if __name__ == "__main__":
    sys.exit(main())
