"""Takes the secrets out of what is written: those of the environment, and those of the logs.

A secret in a log is known by the name that it stands under, as in `"api_key": "..."`, or by the
form of a well-known kind of key. It is then masked wherever else it stands too. Each secret gets a
number of its own, so that two calls that differed still differ.
"""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pytest_setshift.core.secrets import (
    MASK,
    Likelihood,
    declare_public,
    known_secrets,
    likelihood,
    mask,
    protect,
)
from pytest_setshift.domain.scenarios import Scenario, ScenarioFile
from pytest_setshift.logs.messages import decoded

_SHORTEST = 8
_SHORTEST_UNDER_A_VAGUE_NAME = 20

# A name and its text in JSON, also where that JSON is itself inside a text.
_NAMED_TEXT = re.compile(r'"([\w.-]{1,64})\\*"\s?:\s?\\*"([^"\\]{1,4096})')
# The same as Python prints it, and as a whole line of a .env file, of YAML or of HTTP's headers.
_PRINTED = re.compile(r"""(?<![\w.-])([\w.-]{1,64})'?: ?['"]([^'"\\]{1,4096})['"]""")
_SETTING = re.compile(r"^[ \t]*(?:export )?([\w.-]{1,64}) ?[:=] ?([^\s'\"]+)[ \t\r]*$", re.M)
_KEY_FORMS = re.compile(
    r"""
    \b(?:sk|rk)[-_](?=[\w-]*\d)[\w-]{16,}     # OpenAI, Anthropic, Stripe and others
    | \b(?:gh[pousr]_|github_pat_|glpat-|hf_|xox[abeprs]-|AIza)[\w-]{20,}
    | \b(?:AKIA|ASIA)[A-Z0-9]{16}\b           # AWS
    | \beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*    # a JSON web token
    | (?:(?<=\bBearer\ )|(?<=\bBasic\ ))(?=[\w.~+/-]*\d)[\w.~+/-]{12,}=*
    | (?<=PRIVATE\ KEY-----)[^-]{32,}(?=-----END)
    """,
    re.VERBOSE | re.ASCII,
)
# "My password is hunter2024." The digit tells it from "my password is forgotten".
_TOLD = re.compile(
    r"""\b(?:password|passphrase|api[ _-]?key|secret|token)(?: is:? |: ?| ?= ?)["'`]?"""
    r"""(?=[^\s"'`\\]{0,200}\d)([^\s"'`\\]{7,200}[^\s"'`\\.,;)])""",
    re.IGNORECASE,
)
# What a run has stored in place of a secret. In a scenario, a resumed run would take it for one.
_CONCEALED = re.compile(r"\[redacted [0-9a-f]{5}\]")

_likelihood = functools.lru_cache(4096)(likelihood)


class LoggedSecrets:
    """The values that stand under a secret's name anywhere in the logs, such as in a header."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def look_in(self, json_text: str) -> None:
        for name, value in _NAMED_TEXT.findall(json_text):
            if _is_secret(name, value):
                # In a header such as "Bearer KEY", the key follows the name of its scheme.
                words = value.split()
                self._values.add(words[1] if len(words) == 2 and words[0].istitle() else value)

    def protect_those_in(self, text: str) -> None:
        """Protecting is slow, and a log may have a secret in each line, so the rest are left."""
        ends = {value[-_SHORTEST:] for value in self._values}
        pieces = (text[at : at + _SHORTEST] for at in range(len(text) if ends else 0))
        found = ends.intersection(pieces)
        for value in self._values:
            if value[-_SHORTEST:] in found and value in text:
                protect(value)


def _is_secret(name: str, value: str) -> bool:
    kind = _likelihood(name)
    if kind in (Likelihood.NONE, Likelihood.UNLIKELY) or not value.strip():
        return False
    if kind is Likelihood.POSSIBLE and name.lower().endswith("key"):
        # An `issue_key` or a `sort_key` is data that a scenario needs.
        return len(value) >= _SHORTEST_UNDER_A_VAGUE_NAME
    return kind is Likelihood.SURE or len(value) >= _SHORTEST


class ScenarioMasker:
    """Masks the secrets in a scenario file, and in what is said about it."""

    def __init__(self, logged: LoggedSecrets) -> None:
        self._logged = logged
        self._numbers: dict[str, int] = {}

    @property
    def count(self) -> int:
        """How many secrets it has masked."""
        return len(self._numbers)

    def masked_file(self, file: ScenarioFile) -> ScenarioFile:
        calls = [call for scenario in file.scenarios for call in scenario._listed]
        declare_public(name for call in calls for name in (call.tool, *call.arguments))
        # An answer such as {"password": "required"} must not take that word out of the schemas.
        declare_public(_keys_in(file.tools))
        messages = [list(scenario.messages) for scenario in file.scenarios]
        values = [[call.arguments, call.answer] for call in calls]
        self._find_secrets([file.system_prompt, file.tools, messages, values])
        scenarios = [self._masked_scenario(scenario) for scenario in file.scenarios]
        return ScenarioFile(scenarios, self._masked(file.tools), self._masked(file.system_prompt))

    def masked_lines(self, lines: list[str]) -> list[str]:
        """For what is printed, since a reason may quote a log's keys, roles or types."""
        self._find_secrets(lines)
        return [self._masked_text("", line) for line in lines]

    def _masked_scenario(self, scenario: Scenario) -> Scenario:
        return Scenario(
            self._masked(list(scenario.messages)),
            [[self._masked(part) for part in call] for call in scenario.calls],
            says=self._masked(list(scenario.says)),
            name=self._masked(scenario.name),
        )

    def _find_secrets(self, data: Any) -> None:
        texts: dict[str, None] = {}

        def collect(name: str, text: str) -> str:
            if _is_secret(name, text):
                mask({name: text})
            texts[text] = None
            # Read as JSON, a secret with a quote or a backslash in it is found whole.
            with suppress(RecursionError):
                if isinstance(inner := decoded(text), dict | list):
                    _with_texts(inner, collect)
            return text

        _with_texts(data, collect)
        for text in texts:
            self._logged.look_in(text)
            for name, value in [*_PRINTED.findall(text), *_SETTING.findall(text)]:
                if _is_secret(name, value):
                    protect(value)
            for secret in [*_KEY_FORMS.findall(text), *_TOLD.findall(text)]:
                protect(secret)
            if "://" in text or "=" in text:
                mask(text)  # for the passwords in URLs and in connection strings
        self._logged.protect_those_in("\n".join(texts))

    def _masked(self, data: Any) -> Any:
        if isinstance(data, Exception):
            return Exception(self._masked(str(data)))
        return _with_texts(data, self._masked_text)

    def _masked_text(self, name: str, text: str) -> str:
        text = _CONCEALED.sub(lambda match: self._stand_in(match[0]), text)
        for secret in known_secrets():
            if secret in text:
                text = text.replace(secret, self._stand_in(secret))
        # A short password may be an ordinary word, so it is masked only under its name.
        return self._under_its_name(name, _NAMED_TEXT.sub(self._masked_pair, text))

    def _masked_pair(self, pair: re.Match[str]) -> str:
        return pair[0].removesuffix(pair[2]) + self._under_its_name(pair[1], pair[2])

    def _under_its_name(self, name: str, text: str) -> str:
        is_masked = MASK.removesuffix("]") in text
        return self._stand_in(text) if _is_secret(name, text) and not is_masked else text

    def _stand_in(self, secret: str) -> str:
        return f"[redacted-{self._numbers.setdefault(secret, len(self._numbers) + 1)}]"


def _keys_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from data
        data = list(data.values())
    if isinstance(data, list):
        for value in data:
            yield from _keys_in(value)


def _with_texts(data: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """A copy of JSON data with each text changed. `change` gets the text's name, and the text."""
    if isinstance(data, dict):
        return {
            change("", key): _with_texts(value, change, _name_of(key, data, name))
            for key, value in data.items()
        }
    if isinstance(data, list):
        return [_with_texts(value, change, name) for value in data]
    if type(data) is int and _likelihood(name) is Likelihood.SURE and data > 999:
        return change(name, str(data))  # It is a password of digits, and no count.
    return change(name, data) if isinstance(data, str) else data


def _name_of(key: str, holder: dict[str, Any], name_of_holder: str) -> str:
    """What a member is called. A `value` goes by the `name` or `key` beside it, or its object."""
    if key.lower() != "value":
        return key
    beside = (text for other, text in holder.items() if other.lower() in ("name", "key"))
    return next((text for text in beside if isinstance(text, str)), name_of_holder)
