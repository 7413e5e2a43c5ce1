"""OpenSSH, for shells and tunnels. It trusts only a key that was just checked against the pin."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from fleetwarden.clients.processes import find_program
from fleetwarden.clients.ssh import KnownHost
from fleetwarden.config.settings import SshSettings


def open_shell(settings: SshSettings, host: KnownHost, command: Sequence[str]) -> int:
    with TemporaryDirectory() as folder:
        login = ssh_arguments(settings, host, Path(folder, "known_hosts"))
        return subprocess.call([find_program("ssh"), *login, *command])


def ssh_arguments(settings: SshSettings, host: KnownHost, known_hosts: Path) -> list[str]:
    """They end in the host's name. The file `known_hosts` is written for them."""
    known_hosts.write_text(f"instance {host.public_key}\n", encoding="utf-8")
    options = {
        "HostKeyAlias": "instance",
        "UserKnownHostsFile": f'"{known_hosts}"',
        "GlobalKnownHostsFile": "none",
        "StrictHostKeyChecking": "yes",
        "IdentitiesOnly": "yes",
        "PreferredAuthentications": "publickey",
        "User": settings.user,
        "Port": host.address.port,
    }
    # With no configuration file, since one might forward an agent or a port to a stranger's machine.
    arguments = ["-F", "none", "-i", str(settings.key_file.expanduser())]
    return [*arguments, *(f"-o{name}={value}" for name, value in options.items()), "--", host.address.host]
