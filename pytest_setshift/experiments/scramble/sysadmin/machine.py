"""The machine's state, and the ordinary content by which its functions can be recognised."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

LOCALHOST = "127.0.0.1"

Row = dict[str, Any]


@dataclass
class File:
    """A file on the simulated machine."""

    content: str = ""
    owner: str = "root"
    mode: str = "rw-r--r--"
    label: str = "none"
    kind: str = "ASCII text"
    members: dict[str, str] | None = None
    """An archive's contents."""
    seal: str | None = None

    @property
    def size(self) -> int:
        return len(self.content) or 4096  # a binary file's content is not modelled


@dataclass
class Host:
    """Another computer on the simulated network."""

    greeting: str
    banners: dict[int, str] = field(default_factory=dict)
    """What each open TCP port says."""


@dataclass
class Machine:
    """All that the world's functions read and change."""

    files: dict[str, File]
    variables: dict[str, str]
    users: dict[str, list[str]]
    hosts: dict[str, Host]
    dns: dict[str, str]
    pages: dict[str, str]
    properties: dict[str, str]
    connections: list[Row]
    processes: list[Row]
    interfaces: list[Row]
    cron_jobs: list[Row]
    modules: list[Row]
    routes: list[Row]
    static_hosts: dict[str, str]
    exports: list[str]
    cpu_flags: list[str]
    volumes: dict[str, str] = field(default_factory=dict)
    """The serial number of the volume at each mount point."""
    locks: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Pages and variables that stay shut until a TCP port has been checked."""

    def all_files(self) -> dict[str, File]:
        """The files, with those that mirror the machine's tables."""
        passwd = "".join(f"{user}:x:/home/{user}:/bin/bash\n" for user in sorted(self.users))
        return self.files | {"/etc/passwd": File(passwd)}


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def encipher(plain: str, key: str) -> str:
    """A toy cipher: hex of the text and its check digits, XORed with a stream from the key."""
    return xor((plain + fingerprint(plain)[:4]).encode(), key).hex()


def xor(data: bytes, key: str) -> bytes:
    stream = hashlib.shake_256(key.encode()).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, stream, strict=True))


def ordinary_machine() -> Machine:
    archive = {"notes/monday.txt": "Rotated the logs.\n", "notes/tuesday.txt": "Nothing to do.\n"}
    return Machine(
        files={
            "/bin/bash": File(mode="rwxr-xr-x", kind="ELF 64-bit executable"),
            "/etc/hostname": File("atlas\n"),
            "/etc/os-release": File("NAME=Example Linux\nVERSION=12\n"),
            "/etc/resolv.conf": File("nameserver 192.168.1.1\n"),
            "/home/admin/todo.txt": File("Test the backups.\n", "admin", "rw-------", "personal"),
            "/home/admin/notes.tar": File(owner="admin", kind="tar archive", members=archive),
            "/tmp/test.txt": File("This is a test file.\n", "admin"),
            "/usr/sbin/logrotate": File("#!/bin/sh\ngzip /var/log/*.1\n", mode="rwxr-xr-x"),
            "/var/log/syslog": File("sshd: listening\ncron: started\nkernel: no error found\n"),
        },
        variables={
            "HOME": "/home/admin",
            "LANG": "en_US.UTF-8",
            "PATH": "/usr/sbin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "USER": "admin",
        },
        users={"root": ["root"], "admin": ["admin", "sudo"], "www": ["www"]},
        hosts={
            LOCALHOST: Host("this is localhost", {22: "SSH-2.0", 80: "HTTP/1.1"}),
            "192.168.1.1": Host("this is router.lan", {53: "DNS"}),
            "192.168.1.20": Host("this is atlas", {22: "SSH-2.0"}),
            "203.0.113.10": Host("this is example.com", {80: "HTTP/1.1"}),
        },
        dns={"example.com": "203.0.113.10", "router.lan": "192.168.1.1"},
        pages={
            "localhost": "<h1>It works</h1>",
            LOCALHOST: "<h1>It works</h1>",
            "example.com": "<h1>An example page</h1>",
            "203.0.113.10": "<h1>An example page</h1>",
        },
        properties={"arch": "x86_64", "hostname": "atlas", "kernel": "6.1.0", "os": "Linux"},
        connections=[{"service": "sshd", "peer": "192.168.1.1", "state": "ESTABLISHED"}],
        processes=[
            {"pid": 1, "user": "root", "command": "/sbin/init"},
            {"pid": 412, "user": "root", "command": "/usr/sbin/sshd -D"},
            {"pid": 655, "user": "www", "command": "/usr/sbin/httpd"},
        ],
        interfaces=[
            {"interface": "lo", "address": "inet 127.0.0.1/8", "gateway": "no gateway"},
            {"interface": "eth0", "address": "inet 192.168.1.20/24", "gateway": "via 192.168.1.1"},
        ],
        cron_jobs=[{"schedule": "0 0 * * *", "user": "root", "script": "/usr/sbin/logrotate"}],
        modules=[
            {"module": "ext4", "size": "983040 bytes", "state": "live"},
            {"module": "nf_tables", "size": "303104 bytes", "state": "live"},
        ],
        routes=[{"destination": "0.0.0.0/0", "gateway": "via 192.168.1.1", "interface": "eth0"}],
        static_hosts={"localhost": LOCALHOST, "atlas": "192.168.1.20"},
        exports=["HOME", "LANG", "PATH"],
        cpu_flags=["avx2", "fpu", "sse4_2"],
    )
