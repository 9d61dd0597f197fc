"""A user's type checker understands the package."""

import subprocess
import sys

PROGRAM = """
from collections.abc import Mapping
from dataclasses import dataclass
import numpy as np
from numpy.typing import ArrayLike, NDArray
import fedskew as fs

@dataclass(frozen=True)
class Dim(fs.Shift):
    def draw(self, setting: fs.Setting) -> Mapping[str, ArrayLike]:
        return {"by": setting.rng.random(setting.clients)}
    def change_x(self, x: NDArray[np.float64], batch: fs.Batch) -> NDArray[np.float64]:
        return x * float(batch.params["by"])

@dataclass(frozen=True)
class Flat(fs.Scheme):
    def weights(self, totals: NDArray[np.int64], clients: int, rng: np.random.Generator) -> ArrayLike:
        return np.ones((clients, len(totals)))

law: fs.SizeLaw = fs.LogNormal(1)
data: fs.Source = fs.read("digits")
fs.partition(data, Flat(), sizes=law, shifts=[Dim()], over=fs.Clusters(2)).bind(data).partition.sizes
fs.partition(data, sizes=[1, 2], over="site")
fs.partition(data, sizes=np.ones(2), over=np.ones(2))
fs.partition(data, sizes="equal")  # wrong
fs.Recipe(sizes="equal")  # wrong
fs.partition(data, "dirichlet")  # wrong
fs.partition(data, over=fs.IID())  # wrong
"""


def test_mypy_takes_a_users_program_and_finds_its_mistakes(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    wrong = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(line.split(":")[1]) for line in lines if ": error:" in line] == wrong, lines
