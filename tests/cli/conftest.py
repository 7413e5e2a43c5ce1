import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

FLEETWARDEN = str(Path(sys.executable).with_name("fleetwarden"))


class Terminal:
    """Runs the installed command in a folder of its own, with its own embedded server."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {**os.environ, "FLEETWARDEN_HOME": str(folder / "home"), "VAST_API_KEY": "simulated-key"}
        self._started = []

    def run(self, *arguments, code=0, **env):
        done = subprocess.run(
            [FLEETWARDEN, *map(str, arguments)],
            cwd=self.folder,
            env=self.env | env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def start(self, *arguments):
        with (self.folder / "background.log").open("a") as log:
            process = subprocess.Popen(
                [FLEETWARDEN, *arguments],
                cwd=self.folder,
                env=self.env,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._started.append(process)
        return process

    def simulate(self):
        """Serves the simulator, with fleetwarden.toml pointing at it."""
        output = self.start("simulate", "--config", "fleetwarden.toml", "--json").stdout
        return json.loads("".join(iter(output.readline, "}\n")) + "}")

    def edit(self, old, new):
        config = self.folder / "fleetwarden.toml"
        assert old in config.read_text()
        config.write_text(config.read_text().replace(old, new))

    def close(self):
        for process in reversed(self._started):
            process.terminate()
            process.communicate()


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.close()
