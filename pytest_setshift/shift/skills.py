"""A group's SKILL.md, as its author wrote it or made up from the group."""

import re

import yaml

from pytest_setshift.core.environment import Skill
from pytest_setshift.core.errors import InputError
from pytest_setshift.shift.domain import Group
from pytest_setshift.shift.yaml_text import Document

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", re.S)


def make_skill(group: Group, framing: str = "") -> Skill:
    tools = tuple(tool.name for tool in group.tools)
    front: object = {}
    body = group.skill or "Tools:\n" + "\n".join(f"- {name}" for name in tools)
    if match := _FRONT_MATTER.match(body):
        front, body = Document(is_data=lambda _: False).read(match[1]).data, match[2].strip()
    if not isinstance(front, dict):
        raise InputError("the front matter must give a `name` and a `description`.")
    front = {key.lower(): value for key, value in front.items()}
    name = str(front.get("name", group.name))
    base = front.get("description") or group.description or f"The {group.name} tools."
    description = f"{base} {framing}".strip()
    header = yaml.safe_dump(
        {"name": name, "description": description}, sort_keys=False, allow_unicode=True, width=1e6
    )
    return Skill(name, description, tools, f"---\n{header}---\n\n{body}\n")
