"""A real SuperLink and SuperNodes on 127.0.0.1, for tests that run a Flower app."""

import json
import os
import re
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import psutil

HOST = "127.0.0.1"
SCRIPTS = Path(sysconfig.get_path("scripts"))
FLOWER = tuple(map(int, version("flwr").split(".")[:2]))
# The lowest Flower allowed has a gRPC port for each API, and keeps its connections in the app.
LOWEST = FLOWER == (1, 24)


@contextmanager
def flower_runtime(node_configs):
    """Give a `Runtime` with one SuperNode for each dictionary, and kill all its processes afterwards."""
    if not LOWEST and FLOWER < (1, 42):
        raise RuntimeError("Only the flags that keep Flower 1.24, or 1.42 and later, on loopback are known.")
    with tempfile.TemporaryDirectory(prefix="flower-") as folder:
        runtime = Runtime(Path(folder))
        try:
            runtime.start(node_configs)
            yield runtime
        finally:
            runtime.kill()


class Runtime:
    """The processes, by name: "link", "node0", "node1" and so on. Each has its own log and FLWR_HOME."""

    def __init__(self, folder):
        self.folder, self.processes, self.connection = folder, {}, ""

    def start(self, node_configs):
        control, fleet, app_io, *ports = free_ports(3 + len(node_configs))
        if LOWEST:
            apis = {"control": control, "fleet": fleet, "serverappio": app_io}
            flags = [f"--{api}-api-address={HOST}:{port}" for api, port in apis.items()]
        else:
            fleet = control
            flags = [f"--host={HOST}", f"--port={control}", "--disable-runtime-dependency-installation"]
        self.connection = f'address = "{HOST}:{control}"\ninsecure = true\n'
        self._spawn("link", "flower-superlink", "--insecure", *flags)
        self._wait(lambda: {(HOST, control), (HOST, fleet)} <= self.listening(), "the SuperLink")
        for number, (port, config) in enumerate(zip(ports, node_configs, strict=True)):
            old, new = [f"--clientappio-api-address={HOST}:{port}"], [f"--host={HOST}", f"--port={port}"]
            flags = [f"--superlink={HOST}:{fleet}", f"--node-config={pairs(config)}"]
            self._spawn(f"node{number}", "flower-supernode", "--insecure", *flags, *(old if LOWEST else new))
        self._wait(lambda: {(HOST, port) for port in ports} <= self.listening(), "the SuperNodes")

    def run(self, app, config=None, timeout=600):
        """Run the app in this folder with `flwr run`, to a good end. Give what it printed."""
        home = self.folder / "cli"
        copy = shutil.copytree(app, Path(tempfile.mkdtemp(dir=self.folder)) / "app")
        home.mkdir(exist_ok=True)
        if LOWEST:
            with (copy / "pyproject.toml").open("a", encoding="utf-8") as file:
                file.write(f"\n[tool.flwr.federations.test]\n{self.connection}")
        else:
            (home / "config.toml").write_text(f"[superlink.test]\n{self.connection}", "utf-8")
        flags = [f"--run-config={pairs(config)}"] if config else []
        printed = self._flwr(timeout, "run", copy, "test", "--stream", *flags)
        # The stream ends in the same way whether the run has failed or not.
        run_id = re.search(r"started run (\d+)", printed)[1]
        listing = self._flwr(timeout, "ls", *[copy] * LOWEST, "test", f"--run-id={run_id}", "--format=json")
        if (status := json.loads(listing)["runs"][0]["status"]) != "finished:completed":
            raise self._error(f"The run is {status}:\n{printed}")
        return printed

    def log(self, name):
        return (self.folder / f"{name}.log").read_text("utf-8", "replace")

    def listening(self):
        """The host and port of every listening socket of these processes and their children."""
        found = set()
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                sockets = process.net_connections()
                found |= {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}
        return {(host.removeprefix("::ffff:"), port) for host, port in found}

    def family(self):
        """These processes and all their children, some of which Flower puts in other process groups."""
        roots = [psutil.Process(each.pid) for each in self.processes.values() if each.poll() is None]
        return [each for root in roots for each in (root, *root.children(recursive=True))]

    def kill(self):
        # A stopped process starts no child that would be missed.
        stopped = set()
        while running := set(self.family()) - stopped:
            for process in running:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            stopped |= running
        for process in stopped:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self.processes.values():
            process.wait()

    def _spawn(self, name, program, *words):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        environment = {key: value for key, value in os.environ.items() if not key.startswith("FLWR_")} | {
            "PATH": os.pathsep.join([str(SCRIPTS), os.environ.get("PATH", "")]),
            "FLWR_HOME": str(home),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.3",
            "NO_PROXY": HOST,
            "no_proxy": HOST,
            "OMP_NUM_THREADS": "1",
            "PYTHONUNBUFFERED": "1",
        }
        with (self.folder / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                [SCRIPTS / program, *words],
                cwd=home,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        return self.processes[name]

    def _flwr(self, timeout, *words):
        process = self._spawn("cli", "flwr", *words)
        self._wait(lambda: process.poll() is not None, f"flwr {words[0]}", timeout)
        if process.returncode:
            raise self._error(f"flwr {words[0]} has failed.")
        return self.log("cli")

    def _wait(self, is_ready, what, timeout=180):
        end = time.monotonic() + timeout
        while not is_ready():
            for name, process in self.processes.items():
                if name != "cli" and process.poll() is not None:
                    raise self._error(f"{name} has exited.")
            if time.monotonic() > end:
                raise self._error(f"Waited {timeout} seconds for {what}.")
            time.sleep(0.2)

    def _error(self, text):
        logs = (f"--- {name} ---\n{self.log(name)[-4000:]}" for name in self.processes)
        return RuntimeError("\n".join([text, *logs]))


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind((HOST, 0))
        return [each.getsockname()[1] for each in sockets]


def pairs(config):
    """A dictionary as --node-config and --run-config take it. Paths become text."""
    return " ".join(f"{key}={json.dumps(value, default=str)}" for key, value in config.items())
