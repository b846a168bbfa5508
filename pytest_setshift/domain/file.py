"""Finds and reads domain files."""

from pathlib import Path
from typing import Any, TypeVar

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.sections import DomainError, DomainKeys
from pytest_setshift.domain.skills import names_a_file
from pytest_setshift.domain.wording import data_key
from pytest_setshift.domain.yaml_text import Document, LineError, Location

DomainT = TypeVar("DomainT", bound=DomainKeys)

MAX_BYTES = 1_000_000
_MOST_PROBLEMS = 10

_PACKAGE = Path(__file__).parents[1]
# Inside the package once it is built; beside it in a checkout.
_BUILT_IN = _PACKAGE / "domains" if (_PACKAGE / "domains").is_dir() else _PACKAGE.parent / "domains"


def built_in_domains() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(_BUILT_IN.glob("*/domain.yaml"))}


def find_domain(source: str | Path, folder: Path) -> Path:
    """The file of a built-in domain by its name, or the file at a path from `folder`."""
    built_in = built_in_domains()
    if isinstance(source, str) and source.lower() in built_in:
        return built_in[source.lower()]
    path = folder / source
    if path.is_dir():
        path /= "domain.yaml"
    if not path.exists() and not path.suffix:
        raise InputError(f"{unknown('domain', source, built_in)} Or give a YAML file's path.")
    return path


def read_domain(path: Path, domain_class: type[DomainT]) -> DomainT:
    """The domain in a file. Each problem in it is reported with its line."""
    document = Document(is_data=lambda location: data_key(location) is not None)
    content = read_limited(path, hint=" (in a marker, it starts at the test file's folder)")
    try:
        data = document.read(content).data
        if not isinstance(data, dict):
            raise LineError(
                1, "a domain is a mapping with `name`, `requests`, and `groups` or `tools`."
            )
        _read_skills(data, path.parent)
        return domain_class(**data)
    except LineError as error:
        raise InputError(f"{path}:{error.line}: {one_line(str(error), 400)}") from None
    except DomainError as error:
        found = sorted((document.line(at), _last_key(at), what) for at, what in error.problems)
        lines = [f"{path}:{n}: {one_line(f'{key}: {what}', 400)}" for n, key, what in found]
        raise InputError("\n".join(lines[:_MOST_PROBLEMS])) from None


def read_limited(path: Path, limit: int = MAX_BYTES, hint: str = "") -> bytes:
    """A file's content. `hint` follows the advice to check the path."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(
            one_line(f"{path}: {error.strerror}. Check the path{hint}.", 400)
        ) from None
    if len(content) > limit:
        raise InputError(f"{path}:1: the file is over {limit // 1_000_000} MB. Shorten it.")
    return content


def _read_skills(data: dict[str, Any], folder: Path) -> None:
    """Replace each path of a SKILL.md with its text."""
    groups = next((value for key, value in data.items() if key.lower() == "groups"), None)
    for index, group in enumerate(groups if isinstance(groups, list) else []):
        for key, value in group.items() if isinstance(group, dict) else []:
            if key.lower() == "skill" and isinstance(value, str) and names_a_file(value):
                try:
                    group[key] = _read_skill(folder / value.strip())
                except ValueError as error:
                    raise DomainError([(("groups", index, "skill"), str(error))]) from None


def _read_skill(path: Path) -> str:
    if path.suffix.lower() != ".md":
        path /= "SKILL.md"
    try:
        return read_limited(path).decode()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def _last_key(location: Location) -> str:
    return next((part[:60] for part in reversed(location) if isinstance(part, str)), "domain")
