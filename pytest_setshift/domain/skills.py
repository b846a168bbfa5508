"""A group's SKILL.md, as its author wrote it or made up from the group."""

import re
from typing import Any

from pytest_setshift.core.environment import Skill
from pytest_setshift.domain.sections import Group
from pytest_setshift.domain.yaml_text import Document, LineError, dump

_FENCE = re.compile(r"^---[ \t]*$", re.M)


def names_a_file(skill: str) -> bool:
    """Whether this is the path of a SKILL.md or of its folder, and not a skill's text."""
    words = skill.split()
    one_line = "\n" not in skill.strip()
    return one_line and (len(words) == 1 or skill.strip().lower().endswith(".md"))


def make_skill(group: Group, framing: str = "") -> Skill:
    tools = tuple(tool.name for tool in group.tools)
    front, body = _split(group.skill or "Tools:\n" + "\n".join(f"- {name}" for name in tools))
    name = front.get("name", "").strip() or group.name
    base = front.get("description") or group.description or f"The {group.name} tools."
    description = f"{base.strip()} {framing}".strip()
    header = dump({"name": name, "description": description})
    return Skill(name, description, tools, f"---\n{header}---\n\n{body.strip()}\n")


def _split(text: str) -> tuple[dict[str, Any], str]:
    """The front matter, and what follows it."""
    if not _FENCE.match(text):
        return {}, text
    _, matter, *body = _FENCE.split(text, maxsplit=2)
    if not body:
        raise LineError(1, "the front matter never ends. Put a line of --- after it.")
    data = Document(is_data=lambda _: False).read(matter).data or {}
    front = {key.lower(): value for key, value in data.items()} if isinstance(data, dict) else None
    if front is None or not all(isinstance(front.get(k, ""), str) for k in ("name", "description")):
        raise LineError(2, "the front matter must give `name:` and `description:` as text.")
    return front, body[0]
