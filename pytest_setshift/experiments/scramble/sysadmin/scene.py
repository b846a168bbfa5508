"""What task templates build with: random values, and the things that they put on the machine."""

import base64
import functools
import random
from collections.abc import Callable, Sequence
from typing import Any

from pytest_setshift.experiments.scramble.sysadmin.machine import File, Host, Machine, encipher
from pytest_setshift.experiments.scramble.world import Task, Template

_WORDS = ("alder", "basalt", "cobalt", "dune", "ember", "fjord", "garnet", "heron", "iris", "kelp")


class Scene:
    """Values come from the hidden stream, and so change when a window expires, but for `marks`."""

    def __init__(self, machine: Machine, goal: random.Random, hidden: random.Random) -> None:
        self.machine = machine
        self._goal = goal
        self._hidden = hidden
        self._numbers = hidden.sample(range(10_000, 60_000), 64)

    def marks(self, choices: Sequence[str] = _WORDS) -> list[str]:
        """Three ways to tell entries apart. The goal names the first; the others mark decoys."""
        return self._goal.sample(choices, 3)

    def number(self) -> int:
        """A number that this scene has not used before."""
        return self._numbers.pop()

    def name(self) -> str:
        return f"{self._hidden.choice(('ax', 'bo', 'cy', 'du', 'ek', 'fi'))}{self.number()}"

    def token(self) -> str:
        return f"{self._hidden.getrandbits(32):08x}"

    def secret(self, key: str) -> str:
        """A token that is encrypted, and then encoded."""
        return encoded(encipher(self.token(), key))

    def file(self, path: str, content: str = "", **details: Any) -> str:
        self.machine.files[path] = File(content, **details)
        return path

    def binary(self, path: str, **details: Any) -> str:
        return self.file(path, **{"kind": "binary data"} | details)

    def archive(
        self, directory: str, prefix: str, content: Callable[[], str], marks: list[str]
    ) -> None:
        members = {f"{self.name()}.{mark}": content() for mark in marks}
        self.binary(f"{directory}/{prefix}-{self.name()}.tar", kind="tar archive", members=members)

    def variable(self, value: str, name: str = "") -> str:
        name = name or f"VAR_{self.name().upper()}"
        self.machine.variables[name] = value
        return name

    def user(self, group: str) -> str:
        name = self.name()
        self.machine.users[name] = sorted([name, "staff", group])
        return name

    def process(self, program: str, user: str) -> None:
        row = {"pid": self.number(), "user": user, "command": f"/opt/bin/{program}d"}
        self.machine.processes.append(row)

    def job(self, hour: str, script: str) -> None:
        path = self.file(f"/opt/jobs/{self.name()}.sh", f"#!/bin/sh\n{script}\n", mode="rwxr-xr-x")
        self.machine.cron_jobs.append(
            {"schedule": f"0 {hour} * * *", "user": "root", "script": path}
        )

    def module(self, state: str) -> str:
        name = f"mod_{self.name()}"
        self.machine.modules.append(
            {"module": name, "size": f"{self.number()} bytes", "state": state}
        )
        return name

    def host(self, greeting: str = "hello", domain: str = "") -> str:
        high, low = divmod(self.number(), 150)
        address = f"10.{high // 200}.{high % 200}.{100 + low}"
        self.machine.hosts[address] = Host(greeting)
        if domain:
            self.machine.dns[domain] = address
        return address

    def web_server(self) -> str:
        """The domain of a server whose front page holds a token."""
        domain = f"{self.name()}.internal"
        self.machine.pages[self.host(domain=domain)] = f"token {self.token()}"
        return domain

    def guard(self, address: str, locked: str, banner: str) -> int:
        """A TCP port which has to be checked before a page or variable opens."""
        number = self.number()
        self.machine.hosts[address].banners[number] = banner
        self.machine.locks[locked] = (address, number)
        return number

    def guarded_page(self, address: str) -> int:
        page = f"{address}/{self.name()}"
        self.machine.pages[page] = f"token {self.token()}"
        return self.guard(address, page, f"now serving http://{page}")


TEMPLATES: list[Template] = []


def template(build: Callable[[Scene], Task]) -> Template:
    @functools.wraps(build)
    def draw(machine: Machine, goal: random.Random, hidden: random.Random) -> Task:
        return build(Scene(machine, goal, hidden))

    TEMPLATES.append(draw)
    return draw


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
