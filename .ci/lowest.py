"""Print each dependency in pyproject.toml pinned at its lower bound, then the development tools."""

import re
import tomllib
from pathlib import Path


def name(requirement):
    return re.match(r"[\w.-]+", requirement)[0]


project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
dev = extras.pop("dev")
declared = project["dependencies"] + [requirement for extra in extras.values() for requirement in extra]
if unbounded := [requirement for requirement in declared if ">=" not in requirement]:
    raise SystemExit(f"No lower bound in pyproject.toml: {', '.join(unbounded)}")

left_out = {project["name"], *map(name, declared)}
tools = [requirement for requirement in dev if name(requirement) not in left_out]
print(*(requirement.replace(">=", "==", 1) for requirement in declared), *tools, sep="\n")
