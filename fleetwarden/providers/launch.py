"""What a new instance is created with: its image, start-up script and environment."""

import base64
import re
import shlex
import textwrap
import zlib
from collections.abc import Callable
from dataclasses import replace

from fleetwarden.clients.provider import LaunchSpec
from fleetwarden.clients.watcher import start_lines, watcher_script
from fleetwarden.config.environment import Secrets
from fleetwarden.config.overrides import digest
from fleetwarden.config.settings import Settings, TunnelSettings, WorkloadSettings
from fleetwarden.domain.model.requirements import HostRequirements
from fleetwarden.errors import InputError
from fleetwarden.profiles import Profile, built_in_names
from fleetwarden.toml_file import read_text

# What every provider can take, in characters. A variable's name may count toward its item's limit.
ONSTART_LIMIT = 4048
ENV_ITEM_LIMIT = 256
ENV_LIMIT = 32768

LONGEST_LEASE = 100
PIECE = 192  # three of the lines by which the redactor knows an encoded secret
_KEY = "FW_LOGIN"
_SCRIPT = "FW_SCRIPT"
_WATCHER = "FW_WATCHER"
LEASE = "FW_LEASE"
_OURS = re.compile(
    rf"FW_\d+|{_KEY}|{_SCRIPT}|{_WATCHER}|{LEASE}|FLEETWARDEN_(TUNNEL_\w+|CONNECT_HOOK|COMMAND|READY)"
)
_HOST_KEY = re.compile(r"(?:^|\s)((?:ssh|ecdsa)-[\w-]+)\s+(AAAA[\w+/=]+)")


def _gzip(data: bytes) -> bytes:
    return zlib.compress(data, 9, wbits=31)


def _gzip_of_python_3_13(data: bytes) -> bytes:
    """Python 3.13 writes "unknown" for the operating system in the header."""
    packed = _gzip(data)
    return packed[:9] + b"\xff" + packed[10:]


def launch_spec(
    settings: Settings,
    profile: Profile,
    secrets: Secrets,
    public_key: str | None = None,
    compress: Callable[[bytes], bytes] = _gzip,
    watcher_url: str | None = None,
) -> LaunchSpec:
    """Raises InputError for what the provider would refuse, so call it before anything is rented.

    With a `public_key`, the instance first prepares the account of `ssh.user` for logins with that key.
    """
    workload = settings.workload
    _check_command(workload, profile)
    variables, access = _variables(workload, secrets), []
    if public_key:
        variables[_KEY], access = public_key, _access(settings.ssh.user)
    if watcher_url:
        variables[_WATCHER] = _packed(watcher_script(watcher_url), compress)
        variables[LEASE] = "0" * LONGEST_LEASE  # keeps the room for `with_lease`
        access += start_lines(settings.ssh.user, _WATCHER, LEASE)
    packed, path = (
        _packed(startup_script(workload, profile), compress),
        f"{profile.paths.state}/entrypoint.sh",
    )
    env, restore = _fit(variables)
    onstart = _loader([*restore, *access], packed, path)
    if len(onstart) >= ONSTART_LIMIT:  # the environment has eight times the room
        env, restore = _fit(variables | {_SCRIPT: packed})
        onstart = _loader([*restore, *access], f'"${_SCRIPT}"', path)
    login = secrets.fleetwarden_registry_login
    return LaunchSpec(
        image=workload.image,
        disk_gb=host_requirements(settings, profile).disk_gb,
        ports=workload.ports,
        onstart=onstart,
        env=env,
        image_login=_checked_login(login.get_secret_value()) if login else None,
        state_folder=profile.paths.state,
    )


def with_lease(spec: LaunchSpec, lease: str) -> LaunchSpec:
    return replace(spec, env={**spec.env, LEASE: lease}) if LEASE in spec.env else spec


def launch_digests(settings: Settings, profile: Profile, secrets: Secrets, public_key: str) -> list[str]:
    """Every digest by which a fleet may know these launch settings. None depends on the watcher.

    New fleets use the first. The others cover the compressed script, which differs between Pythons.
    """
    workload, former = settings.workload, []
    for compress in (_gzip, _gzip_of_python_3_13):
        spec = launch_spec(settings, profile, secrets, public_key, compress)
        shape = repr((spec.image, spec.disk_gb, spec.onstart, sorted(spec.env.items()), spec.image_login))
        former.append(digest(shape + (repr(spec.ports) if spec.ports else "")))
    start = (
        startup_script(workload, profile),
        profile.paths.state,
        sorted(_variables(workload, secrets).items()),
    )
    access = (spec.image_login, spec.ports, settings.ssh.user, public_key)
    return [digest(repr((spec.image, spec.disk_gb, start, access))), *former]


def _check_command(workload: WorkloadSettings, profile: Profile) -> None:
    if profile.runs_command and not workload.command:
        raise InputError(f"The profile {profile.name} runs workload.command, which is missing. Add it.")
    if workload.command and not profile.runs_command:
        raise InputError(
            f"The profile {profile.name} has a start-up script of its own, so workload.command would not "
            'run. Remove one of the two, or put `extends = "command"` into your profile.'
        )


def _variables(workload: WorkloadSettings, secrets: Secrets) -> dict[str, str]:
    """Of the controller's own secrets, only the tunnel key and those named in workload.secret_env."""
    for name in (*workload.env, *workload.secret_env):
        if _OURS.fullmatch(name):
            raise InputError(f"fleetwarden sets {name} itself. Take it out of workload.env or secret_env.")
        if name in workload.env and name in workload.secret_env:
            raise InputError(f"{name} is in both workload.env and workload.secret_env. Keep one.")
    variables = {**workload.env} | {
        name: value.get_secret_value() for name, value in secrets.passed_on.items()
    }
    if workload.tunnel:
        variables |= _tunnel(workload.tunnel, secrets)
    commands = {"CONNECT_HOOK": workload.connect_hook, "COMMAND": workload.command, "READY": workload.ready}
    return variables | {f"FLEETWARDEN_{name}": text for name, text in commands.items() if text}


def _tunnel(tunnel: TunnelSettings, secrets: Secrets) -> dict[str, str]:
    key = secrets.fleetwarden_tunnel_key.get_secret_value() if secrets.fleetwarden_tunnel_key else ""
    key = key.replace("\\n", "\n").replace("\r", "")  # as an environment file may hold it
    if not re.match(r"-----BEGIN [A-Z ]*PRIVATE KEY-----\n", key):
        raise InputError(
            "workload.tunnel needs the private key itself, with its line breaks, in FLEETWARDEN_TUNNEL_KEY: "
            'export FLEETWARDEN_TUNNEL_KEY="$(cat KEY_FILE)"'
        )
    host_key = _HOST_KEY.search(tunnel.host_key)
    if not host_key:
        raise InputError(
            'workload.tunnel.host_key is not a public key like "ssh-ed25519 AAAA...". '
            "Copy it from /etc/ssh/ssh_host_ed25519_key.pub on the bastion."
        )
    if not re.fullmatch(r"\S+:\d{1,5}", tunnel.database):
        raise InputError('workload.tunnel.database needs a host and a port, like "10.0.0.5:5433".')
    values = {
        "HOST": tunnel.host,
        "PORT": str(tunnel.port),
        "USER": tunnel.user,
        "HOST_KEY": " ".join(host_key.groups()),
        "DATABASE": tunnel.database,
        "KEY": key,
    }
    return {f"FLEETWARDEN_TUNNEL_{name}": value for name, value in values.items()}


def _checked_login(login: str) -> str:
    if not all(re.search(rf"(^|\s)({flags})[ =]", login) for flags in ("-u|--username", "-p|--password")):
        raise InputError('FLEETWARDEN_REGISTRY_LOGIN must read "-u USER -p PASSWORD REGISTRY".')
    return login


def _fit(variables: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Values that are long or have several lines travel in pieces. Also gives the lines that rejoin them."""
    env: dict[str, str] = {}
    restore = []
    for name, value in variables.items():
        if len(f"{name}={value}".encode()) <= ENV_ITEM_LIMIT and value.isprintable():
            env[name] = value
            continue
        encoded = base64.b64encode(value.encode()).decode()
        pieces = {f"FW_{n}": piece for n, piece in enumerate(textwrap.wrap(encoded, PIECE), len(env))}
        env |= pieces
        restore.append(f'export {name}="$(echo "${"$".join(pieces)}"|base64 -d)"')
    size = sum(len(name) + len(value) + 1 for name, value in env.items())
    if size > ENV_LIMIT:
        longest = max(variables, key=lambda name: len(variables[name]))
        advice = (
            "The compressed start-up script takes most: put it in the image, and call it from a short one."
            if longest == _SCRIPT
            else f"The longest value is {longest}: put it in the image, or have the script fetch it."
        )
        raise InputError(
            f"The instances' environment takes {size} characters, and the limit is {ENV_LIMIT}. {advice}"
        )
    return env, restore


def startup_script(workload: WorkloadSettings, profile: Profile) -> str:
    if workload.onstart:
        return read_text(workload.onstart).replace("\r\n", "\n")
    if workload.profile in built_in_names():  # in other scripts such lines may be part of a here-document
        return re.sub(r"(?m)^ *(#(?!!).*\n)?", "", profile.onstart)
    return profile.onstart


def _packed(script: str, compress: Callable[[bytes], bytes]) -> str:
    if not script.strip():
        raise InputError(
            "There is no start-up script, so an instance would do nothing. "
            "Name one in workload.onstart, or in the profile's onstart_file."
        )
    return base64.b64encode(compress(script.encode())).decode()


def _access(user: str) -> list[str]:
    """Each line is safe to repeat, and none keeps the workload from starting."""
    name, keys = shlex.quote(user), ".ssh/authorized_keys"
    return [
        f"(cd ~{name} || exit",  # the home that sshd uses, whatever the image made of $HOME
        "touch .no_auto_tmux",  # without it, a provider's .bashrc may start tmux in place of our commands
        "mkdir -p .ssh",
        f'grep -qsxF "${_KEY}" {keys} || printf \'\\n%s\\n\' "${_KEY}" >>{keys}',
        # Some hosts leave these to another user or open to all, and then sshd ignores every key.
        f"chown {name} . .ssh {keys}",
        f"chmod go-w .; chmod 700 .ssh; chmod 600 {keys})",
    ]


def _loader(before: list[str], packed: str, path: str) -> str:
    """Unpacks the script and leaves it running. One without a #! line is run by sh."""
    lines = [
        *before,
        f"f={shlex.quote(path)}",
        'mkdir -p "${f%/*}"',
        f'echo {packed}|base64 -d|gzip -d >"$f.new" && chmod 700 "$f.new" && mv "$f.new" "$f"',
        'nohup "$f" </dev/null &',
    ]
    return "\n".join(lines) + "\n"


def host_requirements(settings: Settings, profile: Profile) -> HostRequirements:
    """The profile's, with the disk, the GPU memory and the ports that the settings ask for."""
    workload, host = settings.workload, profile.host
    ports = len(workload.ports) + 1 if workload.ports else 0  # SSH takes one
    asked = {"disk_gb": workload.disk_gb or host.disk_gb, "open_ports": max(host.open_ports, ports)}
    gpu_ram_gb = workload.gpu_memory_gb or host.gpu_ram_gb
    volume = host.volume or (profile.paths.download if profile.expect.download_gb else None) or ""
    return host.model_copy(update=asked | {"gpu_ram_gb": gpu_ram_gb, "volume": volume})
