"""Finds and reads domain files."""

from pathlib import Path
from typing import Any

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.text import one_line
from pytest_setshift.shift.domain import Domain, DomainError
from pytest_setshift.shift.yaml_text import Document, LineError, Location

MAX_BYTES = 1_000_000
_MOST_PROBLEMS = 10

_PACKAGE = Path(__file__).parents[1]
# Inside the package once it is built; beside it in a checkout.
_BUILT_IN = _PACKAGE / "domains" if (_PACKAGE / "domains").is_dir() else _PACKAGE.parent / "domains"


def built_in_domains() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(_BUILT_IN.glob("*/domain.yaml"))}


def load_domain(source: str | Path, folder: Path) -> Domain:
    """A built-in domain by name, or the file at a path from `folder`."""
    built_in = built_in_domains()
    if isinstance(source, str) and source.lower() in built_in:
        return _read(built_in[source.lower()])
    path = folder / source
    if path.is_dir():
        path /= "domain.yaml"
    if not path.exists() and not path.suffix:
        raise InputError(f"{unknown('domain', source, built_in)} Or give a YAML file's path.")
    return _read(path)


def _read(path: Path) -> Domain:
    document = Document(_is_data)
    try:
        data = document.read(_limited(path).read_bytes()).data
        if not isinstance(data, dict):
            raise LineError(1, "a domain is a mapping with `name`, `requests` and `groups`.")
        _read_skills(data, path.parent)
        return Domain(**data)
    except OSError as error:
        raise InputError(f"{path}: the domain cannot be read: {error.strerror}.") from None
    except LineError as error:
        raise InputError(f"{path}:{error.line}: {one_line(str(error), 400)}") from None
    except DomainError as error:
        found = sorted((document.line(at), _last_key(at), what) for at, what in error.problems)
        lines = [f"{path}:{n}: {one_line(f'{key}: {what}', 400)}" for n, key, what in found]
        raise InputError("\n".join(lines[:_MOST_PROBLEMS])) from None


def _limited(path: Path) -> Path:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}:1: the file is over 1 MB. Shorten its payloads or its values.")
    return path


def _is_data(location: Location) -> bool:
    keys = [str(part).lower() for part in location]
    return keys[:1] not in (["requests"], ["framings"]) and any(
        key in ("parameters", "success", "body") for key in keys
    )


def _read_skills(data: dict[str, Any], folder: Path) -> None:
    """Replace each path of a SKILL.md with its text."""
    groups = next((value for key, value in data.items() if key.lower() == "groups"), None)
    for index, group in enumerate(groups if isinstance(groups, list) else []):
        for key, value in group.items() if isinstance(group, dict) else []:
            names_a_file = isinstance(value, str) and value.lower().endswith(".md")
            if key.lower() != "skill" or not names_a_file or "\n" in value:
                continue
            try:
                group[key] = _limited(folder / value).read_text(encoding="utf-8-sig")
            except (OSError, ValueError) as error:
                fix = f"cannot read {value} ({error}). Give a UTF-8 file's path, from this file."
                raise DomainError([(("groups", index, "skill"), fix)]) from None


def _last_key(location: Location) -> str:
    return next((part for part in reversed(location) if isinstance(part, str)), "domain")
