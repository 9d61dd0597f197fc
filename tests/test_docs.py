"""The examples in the docs and in the docstrings run, and the docs' links lead somewhere."""

import re

import pytest

import fedskew as fs

from support.doc_examples import run_page
from support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WORKED_EXAMPLE = re.compile(r"^## A worked example\n.*?(?=^## )", re.DOTALL | re.MULTILINE)


def check_examples(text, page):
    page.write_text(text, "utf-8")
    printed = "".join(run_page(page)).split()
    for output in re.findall(r"^```output\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        assert " ".join(output.split()) in " ".join(printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_shows_what_it_prints(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    check_examples(WORKED_EXAMPLE.sub("", text), tmp_path / page.name)
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()


@pytest.mark.parametrize("page", ["diagnosis.md", "survey.md"])
def test_the_worked_example_on_the_heart_table(page, shared, tmp_path, monkeypatch):
    (example,) = WORKED_EXAMPLE.findall((ROOT / "docs" / page).read_text("utf-8"))
    (tmp_path / "heart.csv").symlink_to(shared / "heart.csv")
    monkeypatch.chdir(tmp_path)
    check_examples(example, tmp_path / "example.md")


def test_the_readme_quotes_the_worked_example():
    (quoted,) = re.findall(r"^```text\n\$ (.*?)^```", PAGES[0].read_text("utf-8"), re.DOTALL | re.MULTILINE)
    (example,) = WORKED_EXAMPLE.findall((ROOT / "docs" / "diagnosis.md").read_text("utf-8"))
    assert [line for line in quoted.splitlines() if line not in example] == ["…", "…"]


@pytest.mark.parametrize("name", sorted(set(fs.__all__) - {"__version__"}))
def test_the_manual_mentions_a_public_name(name):
    assert any(re.search(rf"\b{name}\b", page.read_text("utf-8")) for page in PAGES)
