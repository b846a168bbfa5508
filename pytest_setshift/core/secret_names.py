"""Tells from the name of a variable, an option or a header whether its value is a secret."""

import enum
import re

SHORTEST_KEY = 8
"""Shorter values, such as "test" or "admin", are also ordinary words."""

_SURE_END = re.compile(r"(api.?key|secret|password|authorization)$", re.I)
_POSSIBLE_END = re.compile(r"(key|token|auth|cookie|sig)$", re.I)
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
