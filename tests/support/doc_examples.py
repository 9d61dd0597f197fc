"""Run a page's examples in this folder: its Python blocks, and its shell blocks' fedskew lines and loops.

It needs only fedskew, so that it can also check an installed copy: python doc_examples.py README.md
"""

import re
import shlex
import subprocess
import sys
import types
from pathlib import Path


def run_page(path):
    """Run the examples in order, and give what each command printed."""
    module = sys.modules["page"] = types.ModuleType("page")
    printed = []
    for language, code in re.findall(
        r"^```(python|sh)\n(.*?)^```", path.read_text("utf-8"), re.DOTALL | re.MULTILINE
    ):
        if language == "python":
            exec(compile(code, str(path), "exec"), vars(module))
            continue
        lines = re.findall(r"^fedskew .*|^for (?s:.*?)^done$", code.replace("\\\n", " "), re.MULTILINE)
        for line in lines:
            script = f'fedskew() {{ {shlex.quote(sys.executable)} -m fedskew "$@"; }}\n{line}'
            command = ["bash", "-ec", script]
            printed.append(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
    return printed


if __name__ == "__main__":
    print(*run_page(Path(sys.argv[1])), sep="\n")
