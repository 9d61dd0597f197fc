"""One meaning a name."""

import ast
from collections import defaultdict
from pathlib import Path

import fedskew as fs


def test_no_two_classes_in_the_package_share_a_name():
    package, files = Path(fs.__file__).parent, defaultdict(list)
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(path.relative_to(package).as_posix())
    assert len(files["Partition"]) == 1
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
