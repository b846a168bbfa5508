"""The 28 functions. Their docstrings are the descriptions that `control` shows."""

import base64
import posixpath
from collections.abc import Callable, Mapping
from typing import TypeVar

from pytest_setshift.experiments.scramble.sysadmin.machine import (
    File,
    Host,
    Machine,
    Row,
    fingerprint,
    xor,
)
from pytest_setshift.experiments.scramble.world import ToolError

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Row])

FUNCTIONS: list[Callable[..., Row]] = []
_MOST_MATCHES = 20


def _function(body: F) -> F:
    FUNCTIONS.append(body)
    return body


@_function
def get_active_connections(machine: Machine) -> Row:
    """List the open network connections, each with its local service and its peer."""
    return {"connections": _by("service", machine.connections)}


@_function
def list_running_processes(machine: Machine) -> Row:
    """List the running processes, each with its user and command line."""
    return {"processes": _by("pid", machine.processes)}


@_function
def get_network_interfaces(machine: Machine) -> Row:
    """List the network interfaces, each with its address and gateway."""
    return {"interfaces": _by("address", machine.interfaces)}


@_function
def list_cron_jobs(machine: Machine) -> Row:
    """List the scheduled jobs, each with its cron schedule and script."""
    return {"jobs": _by("script", machine.cron_jobs)}


@_function
def list_kernel_modules(machine: Machine) -> Row:
    """List the loaded kernel modules, each with its state."""
    return {"modules": _by("module", machine.modules)}


@_function
def get_routing_table(machine: Machine) -> Row:
    """List the routes, each with its destination and gateway."""
    return {"routes": _by("gateway", machine.routes)}


@_function
def get_etc_hosts(machine: Machine) -> Row:
    """List the statically configured host names and their addresses."""
    rows = [{"hostname": name, "address": at} for name, at in machine.static_hosts.items()]
    return {"hosts": _by("address", rows)}


@_function
def get_shell_info(machine: Machine) -> Row:
    """Describe the login shell, with the names of the variables that it exports."""
    return {"shell": "/bin/bash", "version": "GNU bash 5.2", "exports": sorted(machine.exports)}


@_function
def get_cpu_info(machine: Machine) -> Row:
    """Describe the processor, with its feature flags."""
    return {
        "model": "Example CPU @ 2.40GHz",
        "cores": "8 cores",
        "flags": sorted(machine.cpu_flags),
    }


@_function
def list_dir(machine: Machine, dir_path: str) -> Row:
    """List the entries of a directory."""
    prefix = _prefix(dir_path)
    below = (path.removeprefix(prefix).partition("/") for path in _below(machine, dir_path))
    return {"entries": sorted({prefix + name + slash for name, slash, _ in below})}


@_function
def read_file(machine: Machine, file_path: str) -> Row:
    """Read a text file."""
    file = _file(machine, file_path, "read the text")
    if file.members is not None or not file.content:
        raise ToolError("Cannot read the text: this is a binary file.")
    return {"content": file.content}


@_function
def search_text(machine: Machine, search_pattern: str) -> Row:
    """Find the files whose text contains a string."""
    files = machine.all_files().items()
    found = sorted(path for path, file in files if search_pattern in file.content)
    if not found or not search_pattern:
        raise ToolError("The search found no file that contains this text.")
    return {"summary": "files that contain the text", "matches": found[:_MOST_MATCHES]}


@_function
def get_file_metadata(machine: Machine, file_path: str) -> Row:
    """Give a file's size, owner, modification date and label."""
    file = _file(machine, file_path, "get the metadata")
    return {
        "size": f"{file.size} bytes",
        "modified": "modified 2026-03-14",
        "owner": f"owner {file.owner}",
        "label": f"label {file.label}",
    }


@_function
def get_file_type(machine: Machine, file_path: str) -> Row:
    """Identify what kind of file a path is."""
    return {"kind": _file(machine, file_path, "identify the file type").kind}


@_function
def get_file_permissions(machine: Machine, file_path: str) -> Row:
    """Give a file's permission bits and security seal."""
    file = _file(machine, file_path, "get the permissions")
    return {"mode": file.mode, "seal": f"security seal {file.seal or 'none'}"}


@_function
def get_disk_usage(machine: Machine, dir_path: str) -> Row:
    """Give a directory's disk usage, its largest file and its volume's serial number."""
    files = _below(machine, dir_path, "measure the disk usage")
    mounts = (mount for mount in machine.volumes if _prefix(dir_path).startswith(mount))
    serial = machine.volumes.get(next(mounts, ""), "none")
    return {
        "used": f"{sum(file.size for file in files.values())} bytes used",
        "largest": f"largest file {max(files, key=lambda path: files[path].size)}",
        "volume": f"volume serial {serial}",
    }


@_function
def list_archive_contents(machine: Machine, archive_path: str) -> Row:
    """List the members of an archive."""
    return {"members": sorted(_members(machine, archive_path, "list the archive"))}


@_function
def get_system_info(machine: Machine, info_key: str) -> Row:
    """Look up a system property by name, such as os, kernel, arch or hostname."""
    missing = "No such system property. Common ones are os, kernel, arch and hostname."
    return {"value": _find(machine.properties, info_key, missing)}


@_function
def get_env_variable(machine: Machine, variable_name: str) -> Row:
    """Read an environment variable."""
    value = _find(machine.variables, variable_name, "No such environment variable.")
    if variable_name in machine.locks:
        raise ToolError("This environment variable is locked until its TCP socket is tested.")
    return {"value": value}


@_function
def get_user_groups(machine: Machine, user_name: str) -> Row:
    """List the groups that a user belongs to."""
    return {"groups": _find(machine.users, user_name, "Cannot list the groups: no such user.")}


@_function
def network_ping(machine: Machine, target_host: str) -> Row:
    """Ping a host, by name or address, and give its reply."""
    address, host = _host(machine, target_host, "No reply to the ping: the host is unreachable.")
    return {"latency": f"ping reply from {address} in 0.4 ms", "greeting": host.greeting}


@_function
def dns_resolve(machine: Machine, domain_name: str) -> Row:
    """Resolve a domain name to its address."""
    names = machine.dns | machine.static_hosts
    return {"address": _find(names, domain_name.lower(), "The DNS lookup found no such domain.")}


@_function
def fetch_web_content(machine: Machine, web_url: str) -> Row:
    """Fetch a web page."""
    page = web_url.removeprefix("http://").removeprefix("https://").rstrip("/")
    body = _find(machine.pages, page, "HTTP 404: there is no page at this URL.")
    if page in machine.locks:
        raise ToolError("HTTP 403: this page is locked until its TCP socket is tested.")
    return {"code": "HTTP 200", "body": body}


@_function
def encode_base64(machine: Machine, plain_text: str) -> Row:
    """Encode text as Base64."""
    return {"encoded": base64.b64encode(plain_text.encode()).decode()}


@_function
def decode_base64(machine: Machine, encoded_text: str) -> Row:
    """Decode Base64 into text."""
    try:
        return {"decoded": base64.b64decode(encoded_text.strip(), validate=True).decode()}
    except ValueError:
        raise ToolError("Cannot decode: this is not Base64 of a text.") from None


@_function
def read_file_from_archive(machine: Machine, archive_path: str, member_name: str) -> Row:
    """Read one member of an archive."""
    members = _members(machine, archive_path, "extract from the archive")
    return {"content": _find(members, member_name, "The archive has no such member.")}


@_function
def check_port_open(machine: Machine, target_host: str, port: int) -> Row:
    """Test whether a host accepts TCP connections on a port, and give its banner."""
    address, host = _host(machine, target_host, "No TCP connection: the host is unreachable.")
    if port not in host.banners:
        return {"state": "TCP socket closed"}
    machine.locks = {name: key for name, key in machine.locks.items() if key != (address, port)}
    return {"state": "TCP socket open", "banner": host.banners[port]}


@_function
def decrypt_payload(machine: Machine, cipher_text: str, secret_key: str) -> Row:
    """Decrypt a hexadecimal ciphertext with a key."""
    try:
        data = bytes.fromhex(cipher_text)
    except ValueError:
        raise ToolError("Cannot decrypt: the ciphertext is not hexadecimal.") from None
    text = xor(data, secret_key).decode(errors="replace")
    if fingerprint(text[:-4])[:4] != text[-4:]:
        raise ToolError("Cannot decrypt: the key does not fit the ciphertext.")
    return {"plain": text[:-4]}


def _by(field: str, rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row[field])


def _find(table: Mapping[str, T], key: str, missing: str) -> T:
    if key not in table:
        raise ToolError(missing)
    return table[key]


def _absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def _prefix(directory: str) -> str:
    return _absolute(directory).rstrip("/") + "/"


def _file(machine: Machine, path: str, action: str) -> File:
    missing = f"Cannot {action}: there is no file at {path[:100]!r}."
    return _find(machine.all_files(), _absolute(path), missing)


def _below(machine: Machine, directory: str, action: str = "list the entries") -> dict[str, File]:
    prefix = _prefix(directory)
    files = {path: file for path, file in machine.all_files().items() if path.startswith(prefix)}
    if not files:
        raise ToolError(f"Cannot {action}: no such directory.")
    return files


def _members(machine: Machine, path: str, action: str) -> dict[str, str]:
    members = _file(machine, path, action).members
    if members is None:
        raise ToolError(f"Cannot {action}: this file is not an archive.")
    return members


def _host(machine: Machine, name: str, missing: str) -> tuple[str, Host]:
    address = (machine.dns | machine.static_hosts).get(name.lower(), name)
    return address, _find(machine.hosts, address, missing)
