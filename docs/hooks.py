"""MkDocs hooks that turn Markdown written for the repository into a site.

README.md becomes the home page. Any other file outside docs/ that a page links to, such as CONTRIBUTING.md,
LICENSE or an example, gets a page too. A link to a missing file is left as it is, for MkDocs to report.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES = {ROOT / "README.md": "index.md", ROOT / "CONTRIBUTING.md": "contributing.md"}
PICTURES = {".png", ".jpg", ".svg"}
# Code is matched first, so that nothing in it is taken for a link.
CODE_OR_LINK = re.compile(r"^```.*?^```|`[^`]+`|\]\((?P<path>[^)#:\s]+)(?=[)#])", re.DOTALL | re.MULTILINE)


def on_files(files, config):
    waiting = [*PAGES, *(Path(file.abs_src_path).resolve() for file in files.documentation_pages())]
    seen = set()
    while waiting:
        if (source := waiting.pop()) in seen:
            continue
        seen.add(source)
        if source.suffix in PICTURES:
            content = source.read_bytes()
        elif source.suffix == ".md":
            content = _with_plain_bars(_with_site_links(source, waiting))
        else:
            content = _listing(source)
        if old := files.get_file_from_path(_address(source)):
            files.remove(old)
        in_nav = source in PAGES or (source.suffix == ".md" and source.is_relative_to(DOCS))
        inclusion = InclusionLevel.INCLUDED if in_nav else InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, _address(source), content=content, inclusion=inclusion))
    return files


def _address(source):
    """Where a file of the repository is among the site's sources."""
    if source in PAGES:
        return PAGES[source]
    name = source.relative_to(DOCS if source.is_relative_to(DOCS) else ROOT).as_posix()
    return name if source.suffix in {".md", *PICTURES} else f"{name.removeprefix('.')}.md"


def _with_site_links(source, linked):
    """A page's text with its links pointing into the site. Their targets are added to `linked`."""

    def moved(match):
        if match["path"] is None:
            return match[0]
        target = (source.parent / match["path"]).resolve()
        target = target / "README.md" if target.is_dir() else target
        if not target.is_file() or not target.is_relative_to(ROOT):
            return match[0]
        linked.append(target)
        return f"]({posixpath.relpath(_address(target), posixpath.dirname(_address(source)) or '.')}"

    return CODE_OR_LINK.sub(moved, source.read_text("utf-8"))


def _with_plain_bars(text):
    """Inside code in a table, GitHub needs a backslash before a bar, but MkDocs would show it."""

    def in_row(row):
        return re.sub(r"`[^`]+`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", in_row, text, flags=re.MULTILINE)


def _listing(source):
    """A page that shows a file which is not Markdown."""
    name, language = source.relative_to(ROOT).as_posix(), source.suffix[1:] or "text"
    return f"# {name}\n\n`````{language}\n{source.read_text('utf-8').rstrip()}\n`````\n"
