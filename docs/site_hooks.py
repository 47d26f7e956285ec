"""Hooks for MkDocs that make the pages of the repository work as a web site.

The pages link to files outside docs/, such as the examples. Those links work in the repository,
but a site holds only what is in docs/. So each linked file or folder becomes a page of the site,
and the links are changed to lead there. mkdocs.yml names this file.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
TOP_PAGES = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+(?=[#)])")  # the path in [text](path)
LANGUAGES = {".py": "python", ".sh": "bash", ".yaml": "yaml", ".c": "c", ".h": "c", ".cpp": "cpp"}


def site_path(path: Path) -> str:
    """Where a file or folder of the repository is on the site."""
    if path in TOP_PAGES:
        return TOP_PAGES[path]
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(ROOT).as_posix()}.md"


def is_source(path: Path) -> bool:
    """Whether a file is source code or a LAMMPS input, which a folder's page links to."""
    return path.suffix in LANGUAGES or path.name.startswith("in.")


def markdown_of(path: Path) -> str:
    """The text of the page that shows a file or folder of the repository."""
    title = f"# `{path.relative_to(ROOT)}`\n"
    if path.is_dir():
        readme = path / "README.md"
        entries = [
            f"- [{entry.name}]({entry.name})" if is_source(entry) else f"- `{entry.name}`"
            for entry in sorted(path.iterdir())
            if entry != readme
        ]
        introduction = markdown_of(readme) if readme.exists() else title
        return "\n".join([introduction, "## Files in this folder\n", *entries])
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    return f"{title}\n````{LANGUAGES.get(path.suffix, 'text')}\n{text}````\n"


def linked_path(link: str, source: Path) -> Path:
    """The file or folder that a link in the page of `source` leads to."""
    return Path(os.path.normpath((source if source.is_dir() else source.parent) / link))


def has_links(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".md"


def outside_paths() -> Iterator[Path]:
    """The files and folders outside docs/ that a reader can reach by following links."""
    waiting = [*TOP_PAGES, *DOCS.rglob("*.md")]
    seen = set(waiting)
    while waiting:
        source = waiting.pop()
        if not source.is_relative_to(DOCS):
            yield source
        for link in RELATIVE_LINK.findall(markdown_of(source)) if has_links(source) else ():
            target = linked_path(link, source)
            if target.exists() and target not in seen:  # MkDocs reports a missing one
                seen.add(target)
                waiting.append(target)


def with_site_links(markdown: str, source: Path) -> str:
    """The page of `source`, with each link leading to a page of the site."""
    folder = posixpath.dirname(site_path(source)) or "."
    return RELATIVE_LINK.sub(
        lambda link: posixpath.relpath(site_path(linked_path(link[0], source)), folder), markdown
    )


def on_files(files: Files, config: MkDocsConfig) -> None:
    for path in outside_paths():
        text = with_site_links(markdown_of(path), path) if has_links(path) else markdown_of(path)
        inclusion = InclusionLevel.INCLUDED
        if path not in TOP_PAGES:
            text = f"---\nsearch: {{exclude: true}}\n---\n{text}"
            inclusion = InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, site_path(path), content=text, inclusion=inclusion))


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    if page.file.generated_by:  # on_files has changed its links already
        return markdown
    return with_site_links(markdown, DOCS / page.file.src_uri)


class KeepAlignedText(griffe.Extension):
    """Shows the tables and formulas of a docstring as they are typed.

    They are aligned with spaces, which Markdown would remove.
    """

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = "\n\n".join(
                f"```text\n{paragraph}\n```" if "  " in paragraph else paragraph
                for paragraph in obj.docstring.value.split("\n\n")
            )
