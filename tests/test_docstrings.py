"""Every public name has a full numpydoc docstring, examples that run, and a place in the API reference."""

import dataclasses
import doctest
import importlib
import inspect
import pkgutil
import re
from functools import cached_property

import pytest

import fedskew as fs
from fedskew import integrations

from support.paths import ROOT

API = ROOT / "docs" / "api"
SECTIONS = ["Parameters", "Attributes", "Returns", "Raises", "Warns", "Notes", "References", "Examples"]
# Users get these from fedskew and never call the class, so its arguments are internal.
MADE_BY_FEDSKEW = {
    "fedskew.Batch",
    "fedskew.Diagnosis",
    "fedskew.Federation",
    "fedskew.Measures",
    "fedskew.Partition",
    "fedskew.Request",
    "fedskew.Setting",
    "fedskew.Source",
    "fedskew.SplitRequest",
    "fedskew.Summary",
    "fedskew.integrations.torch.ClientDataset",
}


def public_names():
    found = pkgutil.iter_modules(integrations.__path__, "fedskew.integrations.")
    for module in [fs, *(importlib.import_module(each.name) for each in found)]:
        for name in module.__all__:
            if name != "__version__":
                yield f"{module.__name__}.{name}", getattr(module, name)


def public_members(classes):
    """The methods and properties that fedskew defines, each under the class that defines it."""
    for base in {base for cls in classes for base in cls.__mro__ if base.__module__.startswith("fedskew.")}:
        for name, member in vars(base).items():
            is_code = inspect.isroutine(member) or is_property(member)
            # An override that adds nothing to the base class's account has no docstring of its own.
            is_override = is_code and not member.__doc__ and any(name in vars(up) for up in base.__mro__[1:])
            if is_code and not name.startswith("_") and not is_override:
                yield f"{base.__name__}.{name}", getattr(base, name)


def is_property(item):
    return isinstance(item, property | cached_property)


NAMES = dict(public_names())
EVERYTHING = NAMES | dict(sorted(public_members(filter(inspect.isclass, NAMES.values()))))
CALLABLES = [name for name, item in EVERYTHING.items() if not is_property(item)]
FUNCTIONS = [name for name in CALLABLES if not inspect.isclass(EVERYTHING[name])]


def docstring(name):
    """Its own docstring: unlike inspect.getdoc, this does not fall back on an inherited one."""
    return inspect.cleandoc(EVERYTHING[name].__doc__ or "")


def sections(name):
    _, *pieces = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring(name), flags=re.MULTILINE)
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def entries(name, section):
    """The names or types that a section lists. Each must have a description below it."""
    found = re.findall(r"^(\S.*)\n?( {4}\S)?", sections(name).get(section, ""), re.MULTILINE)
    assert [head for head, description in found if not description] == []
    return [head.partition(" : ")[0] for head, _ in found]


def parameters(name):
    item = EVERYTHING[name]
    # A recipe's arguments are those of partition, and are described there.
    if name in {*MADE_BY_FEDSKEW, "fedskew.Recipe"} or (
        inspect.isclass(item) and issubclass(item, Exception)
    ):
        return []
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    given = inspect.signature(item).parameters.values()
    return [stars.get(each.kind, "") + each.name for each in given if each.name != "self"]


@pytest.mark.parametrize("name", EVERYTHING)
def test_a_docstring_opens_with_a_sentence_and_has_its_sections_in_order(name):
    assert docstring(name).partition("\n")[0].endswith(".")
    found = list(sections(name))
    assert found == [section for section in SECTIONS if section in found]


@pytest.mark.parametrize("name", CALLABLES)
def test_every_parameter_is_described_and_no_other(name):
    assert entries(name, "Parameters") == parameters(name)


@pytest.mark.parametrize("name", sorted(MADE_BY_FEDSKEW))
def test_every_field_of_a_result_is_described(name):
    fields = dataclasses.fields(NAMES[name]) if dataclasses.is_dataclass(NAMES[name]) else ()
    assert {field.name for field in fields if field.name[0] != "_"} <= set(entries(name, "Attributes"))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_is_returned_is_described(name):
    returns = inspect.signature(EVERYTHING[name]).return_annotation is not None
    assert bool(entries(name, "Returns")) == returns


@pytest.mark.parametrize("name", CALLABLES)
def test_what_is_raised_is_described(name):
    raised = entries(name, "Raises")
    if name in FUNCTIONS:
        assert set(re.findall(r"^ +raise (\w+)\(", inspect.getsource(EVERYTHING[name]), re.M)) <= set(raised)


@pytest.mark.parametrize("name", NAMES)
def test_a_top_level_name_has_an_example(name):
    assert ">>> " in sections(name).get("Examples", "")


@pytest.mark.parametrize("name", [name for name in EVERYTHING if ">>> " in docstring(name)])
def test_an_example_runs_as_it_stands_and_leaves_no_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(docstring(name), {"__name__": __name__}, name, None, 0)
    assert not doctest.DocTestRunner(verbose=False).run(example).failed
    assert not any(tmp_path.iterdir())


def test_the_api_reference_has_every_public_name_once():
    pages = "\n".join(page.read_text("utf-8") for page in API.glob("*.md"))
    assert sorted(re.findall(r"^::: (\S+)", pages, re.MULTILINE)) == sorted(NAMES)
