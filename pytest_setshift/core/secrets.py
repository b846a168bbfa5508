"""Keeps keys out of everything that is stored or printed. Play itself sees the real text.

Secrets are first found, and then hidden. They are found where users put them: in variables,
options, commands and an mcp.json. A value counts if its name is that of a secret, or if it stands
where a URL or a connection string has its password. Masking every value would spoil results, which
may well hold the name of a folder or of a time zone.

`protect` then remembers each way in which that value may be spelt. `redact` replaces those for
good. `conceal` replaces them by stand-ins, which `reveal` turns back when a run is resumed.
"""

import enum
import html
import json
import os
import re
import shlex
import threading
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from pytest_setshift.core.seeds import digest

MASK = "[redacted]"

SHORTEST_KEY = 8
"""Shorter values, such as "test" or "admin", are also ordinary words."""
_SHORTEST_GUESS = 12
_MOST_ESCAPES = 4
"""How often a text may be put inside JSON or a repr: by a tool, the agent, the judge and so on."""

_SURE_END = re.compile(r"(api.?key|secret|password|authorization)$", re.I)
_POSSIBLE_END = re.compile(
    r"(key|token|auth|cookie|sig|(?<!by)pass|passphrase|credentials?)$", re.I
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STRONG_WORD = re.compile(
    r"\b(api ?keys?|access key|private key|secrets?|passwords?|passwd|passphrase|pass|pwd|pw|pat"
    r"|credentials?|creds"
    # These are often run together with another word, as in PGPASS.
    r"|\w+(password|passwd|secret|apikey)|(db|pg|sql|ssh|smtp|mail|admin|root|user|redis)(pass|pwd)"
    r"|(gh|github|gitlab)pat)\b"
)
_WEAK_WORD = re.compile(r"\b(keys?|tokens?|auth|cookies?|bearer|jwt|webhook|dsn)\b")
# With one of these at its end, a name says something about a secret, as API_KEY_FILE does.
_ABOUT_A_SECRET = {"file", "path", "dir", "sock", "name", "header", "env", "type", "mode", "host"}
_WORKING_FOLDER = ("PWD", "OLDPWD")

_URL = re.compile(r"(?<![a-z0-9+.-])[a-z][a-z0-9+.-]*://[^\s'\"]+", re.I)
_UNENCODED_PASSWORD = re.compile(r"://[^/:@]*:(?!\d+[/?#])(.+)@")
_PAIR = re.compile(r"(?:^|[;,&])\s*([\w-]+)\s*[=:]\s*(?:Bearer |Basic )?([^\s;,&]+)(?=[;,&]|$)")
_SPACED_PAIR = re.compile(r"""(?<![\w-])([\w-]+) ?= ?("[^"]*"|'[^']*'|\{[^}]*\}|[^\s;]+)""")
_DSN_PASSWORDS = (
    re.compile(r"[\w.-]+:(.+)@(?:tcp|unix)\("),  # Go's
    re.compile(r"[\w.-]+:([^/\s]+)@[\w.-]+(?::\d+|/)"),  # A URL without its scheme
    re.compile(r"[\w.-]+/([^/\s]+)@(?://|[\w.-]+(?::\d+)?[/:]\w+$)"),  # Oracle's
)
_AFTER_USER = re.compile(r"[\w.@-]+[:/]([^/].*)")
_AFTER_SCHEME = re.compile(r"\b(?:Bearer|Basic) +([^\s\"']+)")
_RANDOM_WORD = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}")
_STAND_IN = re.compile(r"\[redacted [0-9a-f]{5}\]")
# What urllib, yarl and requests leave as it is when they encode a URL.
_LEFT_UNENCODED = ("", "/", "/?:@!$'()*,", "!#$%&'()*+,/:;=?@[]~")

# Process-wide, as the environment is. Replaced whole, so that threads can read them unlocked.
_known: tuple[str, ...] = ()
"""Every spelling of every secret, the longest first."""
_known_in_json: frozenset[str] = frozenset()
_by_stand_in: dict[str, str] = {}
_public: set[str] = set()
_variables_seen: set[tuple[str, str]] = set()
_lock = threading.Lock()


class UnknownSecret(Exception):
    """Stored text has a stand-in for a secret that this process does not know."""


class Likelihood(enum.Enum):
    """The less likely a name makes a secret, the longer its value must be to count as one."""

    SURE = "such as DB_PASSWORD"
    LIKELY = "such as DB_PASS or OPENAI_API_KEY_PROD"
    POSSIBLE = "such as HF_TOKEN, but also SORT_KEY"
    UNLIKELY = "such as HF_TOKEN_2, but also TOKEN_FORMAT"
    NONE = "such as HOME"


def likelihood(name: str) -> Likelihood:
    if _SURE_END.search(name):
        return Likelihood.SURE
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in _ABOUT_A_SECRET or name in _WORKING_FOLDER:
        return Likelihood.NONE
    if _STRONG_WORD.search(" ".join(words)):
        return Likelihood.LIKELY
    if _POSSIBLE_END.search(name):
        return Likelihood.POSSIBLE
    if _WEAK_WORD.search(" ".join(words)):
        return Likelihood.UNLIKELY
    return Likelihood.NONE


def protect(secret: str) -> None:
    """Have this value masked from now on, also where it is escaped or URL-encoded."""
    secret = secret.strip()
    if len(secret) < SHORTEST_KEY or secret in _known:
        return
    with _lock:
        spellings = set(_spellings(secret))
        _by_stand_in.update({_stand_in(each): each for each in spellings})
        _set_known({*_known, *spellings})


def declare_public(words: Iterable[str]) -> None:
    """Never mask these, such as the names of tools, whichever variable holds them too."""
    if new := set(words) - _public:
        with _lock:
            _public.update(new)
            _set_known(set(_known))


def _set_known(spellings: set[str]) -> None:
    global _known, _known_in_json
    _known = tuple(sorted(spellings - _public, key=lambda each: (-len(each), each)))
    _known_in_json = frozenset(escaped for each in _known for escaped in _in_json(each))


def _spellings(secret: str) -> Iterator[str]:
    escaped = {secret, *_in_foreign_json(secret)}
    for _ in range(_MOST_ESCAPES):
        escaped |= {again for each in escaped for again in (*_in_json(each), *_in_repr(each))}
    yield from escaped
    yield from map(html.escape, escaped)
    raw = secret.encode(errors="replace")
    for encoded in (quote_plus(raw), *(quote(raw, safe) for safe in _LEFT_UNENCODED)):
        yield encoded
        yield re.sub("%[0-9A-F]{2}", lambda match: match[0].lower(), encoded)
    yield quote(quote(raw, ""), "")  # A URL that is itself in a query is encoded twice.


def _in_json(text: str) -> tuple[str, str]:
    return json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _in_foreign_json(text: str) -> Iterator[str]:
    """PHP also escapes a slash, and Go what has a meaning in HTML."""
    yield json.dumps(text)[1:-1].replace("/", "\\/")
    yield re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", _in_json(text)[1])


def _in_repr(text: str) -> tuple[str, str]:
    """Whether Python escapes an apostrophe depends on the quotes in the rest of the string."""
    return repr(text)[1:-1], repr(text + '"')[1:-2]


def known_secrets() -> tuple[str, ...]:
    return _known


def protect_environment() -> None:
    """Protect the values of variables that are named like secrets, and the keys in any URL."""
    for name, value in set(os.environ.copy().items()) - _variables_seen:
        _protect_variable(name, value)
        _variables_seen.add((name, value))


def protect_setting(name: str, value: str, *, public: str = "") -> None:
    """Protect the secrets in a variable, a header or the URL that a server is given.

    Such a setting is more often a key than not, so a long random word in it counts as one, unless
    it is a part of `public`.
    """
    _protect_given(name, value)
    for word in _random_words(value, public):
        protect(word)


def _random_words(value: str, public: str) -> list[str]:
    if value.startswith(("/", "./", "~")):
        return []
    return _RANDOM_WORD.findall(value.replace(public, " ") if public else value)


def protect_arguments(arguments: Sequence[str], *, public: str = "") -> None:
    """Protect the secrets in the arguments that a server is started with."""
    for argument in arguments:
        _protect_given("", argument)
        # An argument is often a name such as orders_by_customer_2024, which has only short parts.
        for word in _random_words(re.sub(r"^-[\w-]+=?", "", argument), public):
            parts = [part for part in re.split("[_-]", word) if not part.isalpha()]
            if any(len(part) >= _SHORTEST_GUESS for part in parts):
                protect(word)
        _protect_command(argument)  # It may be a command itself, as after `sh -c`.
    for name, _, value in _named_values(arguments):
        _protect_given(name, value)
        if name in ("--user", "-u") and ":" in value:
            _protect_after_user(value)


def _protect_given(name: str, value: str) -> None:
    """Apply the rules for a variable and those for an option, since a server's setting is both."""
    _protect_variable(name, value)
    mask(value, name)
    _protect_json(value)
    for token in _AFTER_SCHEME.findall(value):
        protect(token)


def _protect_variable(name: str, value: str) -> None:
    if _is_secret_variable(name, value):
        _protect_with_parts(value)
        if name.lower().endswith(("auth", "credentials", "creds")):
            _protect_after_user(value)
    _protect_within(value)
    _protect_connection_string(value)


def _protect_connection_string(text: str) -> None:
    """Protect the password in `a=b;password=KEY`, `a=b password='KEY'` and `me:KEY@tcp(host)`."""
    pairs = _SPACED_PAIR.findall(text)
    if ";" in text:
        pairs += [part.strip().partition("=")[::2] for part in text.split(";")]
    for name, value in pairs:
        name, value = name.strip(), value.strip(" '\"{}")
        _protect_pair(name, value)
        if likelihood(name) is Likelihood.POSSIBLE and _is_secret_variable(name, value):
            protect(value)  # Azure's AccountKey is one.
    for pattern in _DSN_PASSWORDS:
        if found := pattern.match(text):
            protect(found[1])


def _is_secret_variable(name: str, value: str) -> bool:
    kind = likelihood(name)
    if kind is Likelihood.SURE:
        return True
    if kind is Likelihood.NONE or _is_a_path(value):
        return False
    return kind is Likelihood.LIKELY or len(value) >= _SHORTEST_GUESS


def _is_a_path(value: str) -> bool:
    with suppress(OSError, ValueError):
        return Path(value).is_absolute() and Path(value).exists()
    return False


def _protect_with_parts(value: str) -> None:
    """A value may be a list of keys, a header such as "Bearer KEY", or a credentials file."""
    protect(value)
    with suppress(ValueError, RecursionError):
        data = json.loads(value)
        if isinstance(data, dict | list):
            mask(data, "secret")  # The name counts for a list. A mapping has names of its own.
            return
    protect(value.rpartition(" ")[2])
    for part in re.split(r"[,;\n]", value):
        if len(part) >= _SHORTEST_GUESS:
            protect(part)


def _protect_after_user(value: str) -> None:
    """Protect the password in `me:KEY` and `me/KEY`."""
    if found := _AFTER_USER.fullmatch(value):
        protect(found[1])


def protect_url(url: str) -> None:
    """Protect the password and any key in the query of a URL."""
    parts = urlsplit(url)
    user, password = parts.username or "", parts.password or ""
    credential = password or user
    protect(credential)
    protect(unquote(credential))
    if password:
        protect(b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode())
        if len(password) < SHORTEST_KEY:  # Alone, it could be an ordinary word.
            protect(f"//{user}:{password}@")
    mask(dict(parse_qsl(parts.query)))


def _protect_within(text: str) -> None:
    """Protect the keys in a text's URLs, and in pairs such as a connection string's or a header."""
    for url in _URL.findall(text) if "://" in text else ():
        with suppress(ValueError):
            protect_url(url)
        # A password with a / or a # that is not encoded makes the URL look as if it had none.
        if found := _UNENCODED_PASSWORD.search(url):
            protect(found[1])
    for name, value in _PAIR.findall(text):
        _protect_pair(name, value)


def _protect_pair(name: str, value: str) -> None:
    if likelihood(name) in (Likelihood.SURE, Likelihood.LIKELY) and not _is_a_path(value):
        protect(value)


def _protect_command(command: str) -> None:
    """Protect the keys in `--key=KEY`, `--key KEY`, `NAME=KEY` and `'Header: KEY'`."""
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    _protect_words(words)
    for word in words:
        if " " in word and word != command:  # It may be a command itself, as after `sh -c`.
            _protect_command(word)


def _protect_words(words: Sequence[str]) -> None:
    for name, separator, value in _named_values(words):
        _protect_argument(name, separator, value)
    for word in words:
        _protect_json(word)


def _named_values(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Name, separator and value of each `--name value`, `name=value` or `name: value`."""
    for before, word in zip(["", *words], words, strict=False):
        if before.startswith("-") and "=" not in before and not word.startswith("-"):
            yield before, " ", word
        for match in re.finditer(r"(?<![\w-])([\w-]+)(=|: ?)(?=(.+))", word):
            yield match.groups()


def _protect_json(text: str) -> None:
    with suppress(ValueError, RecursionError):
        mask(json.loads(text))


def _protect_argument(name: str, separator: str, value: str) -> None:
    if not _is_secret_variable(name, value) or value.startswith("{SETSHIFT_"):
        return
    _protect_with_parts(value)
    if len(value) < SHORTEST_KEY and likelihood(name) is Likelihood.SURE:
        protect(name + separator + value)


def mask(data: Any, name: str = "") -> Any:
    """A copy of JSON data without the values that are named like secrets, which it protects.

    It finds the keys in URLs and in the arguments of a `cmd:` agent too.
    """
    if isinstance(data, Mapping):
        return {key: mask(value, str(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        words = [each for each in data if isinstance(each, str)]
        if any(word.startswith("-") for word in words):
            _protect_words(words)
        return [mask(value, name) for value in data]
    if not isinstance(data, str):
        return data
    kind = likelihood(name)
    # A short value of `prompt_key`, say, is a setting that tells two studies apart.
    is_long = len(data) >= SHORTEST_KEY
    if kind is Likelihood.SURE or (is_long and kind in (Likelihood.LIKELY, Likelihood.POSSIBLE)):
        _protect_with_parts(data)
        return MASK
    _protect_within(data)
    if data.startswith("cmd:"):
        _protect_command(data.removeprefix("cmd:"))
    return redact(data)


def redact(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, MASK)
    return text


def conceal(text: str) -> str:
    """Like `redact`, but a process that knows the same secrets can `reveal` them again."""
    for secret in _known:
        if secret in text:
            text = text.replace(secret, _stand_in(secret))
    return text


def reveal(text: str) -> str:
    """The text as it was before `conceal`. Raises `UnknownSecret`."""

    def secret(match: re.Match[str]) -> str:
        if match[0] not in _by_stand_in:
            protect_environment()
        if match[0] not in _by_stand_in:
            raise UnknownSecret
        return _by_stand_in[match[0]]

    return _STAND_IN.sub(secret, text)


def conceal_json(text: str) -> str:
    """JSON text with the secrets in its strings concealed. It can be read without them."""
    if not any(secret in text for secret in _known_in_json):
        return text
    return _with_strings(text, conceal)


def reveal_json(text: str) -> str:
    """The JSON text as it was before `conceal_json`. Raises `UnknownSecret`."""
    return _with_strings(text, reveal) if _STAND_IN.search(text) else text


def _with_strings(text: str, change: Callable[[str], str]) -> str:
    def changed(data: Any) -> Any:
        if isinstance(data, dict):
            return {change(key): changed(value) for key, value in data.items()}
        if isinstance(data, list):
            return [changed(value) for value in data]
        return change(data) if isinstance(data, str) else data

    return json.dumps(changed(json.loads(text)), separators=(",", ":"))


def _stand_in(secret: str) -> str:
    return f"[redacted {digest(secret)[:5]}]"
