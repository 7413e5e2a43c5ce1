"""A real PostgreSQL for the tests: an installed one, or else conda-forge's."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from fleetwarden.clients.conda import ensure_program

ADMIN = "admin"
PASSWORD = "admin's pass word"


async def find_programs():
    """The folder of initdb and postgres."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    for initdb in [*on_path, *Path("/usr/lib/postgresql").glob("*/bin/initdb")]:
        if initdb.with_name("postgres").exists() and _runs(initdb):
            return initdb.parent
    # Root's own cache is closed to the user that the server will run as.
    cache = Path("/var/cache/fleetwarden-tests") if os.geteuid() == 0 else None
    return (await ensure_program("postgresql>=15,<19", "initdb", print, cache=cache)).parent


def _account():
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _runs(program):
    try:
        return subprocess.run([program, "-V"], cwd="/", capture_output=True, **_account()).returncode == 0
    except PermissionError:
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def connect(port, database="postgres"):
    return psycopg.connect(
        host="127.0.0.1", port=port, user=ADMIN, password=PASSWORD, dbname=database, autocommit=True
    )


@contextmanager
def running_postgres(programs):
    """Yields its port."""
    account = _account()
    with tempfile.TemporaryDirectory(prefix="fleetwarden-postgres-", dir="/tmp") as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        if account:
            for path in (folder, folder / "password"):
                os.chown(path, account["user"], account["group"])
        log = folder / "log"
        with log.open("w") as output:
            options = {"cwd": folder, "env": {"LC_ALL": "C"}, "stdout": output, "stderr": output, **account}
            init = f"-D data -U {ADMIN} --pwfile=password --auth=scram-sha-256 -E UTF8 --no-sync"
            assert subprocess.call([programs / "initdb", *init.split()], **options) == 0, log.read_text()
            port = free_port()
            serve = f"-D data -h 127.0.0.1 -p {port} -F -c unix_socket_directories="
            with subprocess.Popen([programs / "postgres", *serve.split()], **options) as server:
                try:
                    _wait_for(server, port, log)
                    yield port
                finally:
                    server.send_signal(signal.SIGINT)


def _wait_for(server, port, log):
    deadline = time.monotonic() + 60
    while True:
        try:
            return connect(port).close()
        except psycopg.OperationalError:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
