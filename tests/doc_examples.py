"""Run a page's examples in the current folder: its Python blocks, and the fedskew lines of its shell blocks.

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
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("fedskew "):
                command = [sys.executable, "-m", *shlex.split(line, comments=True)]
                printed.append(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
    return printed


if __name__ == "__main__":
    print(*run_page(Path(sys.argv[1])), sep="\n")
