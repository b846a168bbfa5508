"""Where each provider is, and where its key comes from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import httpx

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import protect, protect_url


@dataclass(frozen=True)
class Provider:
    """Where a provider's API is, which format it speaks, and where its key is kept."""

    name: str
    base_url: str | None
    key_variable: str
    api: Literal["chat", "responses", "messages"] = "chat"
    self_hosted: bool = False
    """Such a server may need no key, and may drop old messages without saying so."""

    def key(self) -> str | None:
        """The key from the environment, protected. Only a self-hosted server may have none."""
        key = os.environ.get(self.key_variable, "").strip()
        protect(key)
        if not key and not self.self_hosted:
            raise InputError(f"the provider {self.name} needs a key. Set {self.key_variable}.")
        # The HTTP library would refuse it too, but would print it.
        if not (key.isascii() and key.isprintable()) or any(mark in key for mark in " \"'"):
            raise InputError(
                f"{self.key_variable} holds a space, a quote or another character that no key "
                "has. Set it to the key alone."
            )
        return key or None

    def url(self, base_url: str | None) -> httpx.URL:
        """The base URL that was given, or else the provider's own; checked and protected."""
        text = self.base_url if base_url is None else base_url.strip()
        example = "--setshift-base-url=http://localhost:8000/v1"
        if text is None:
            raise InputError(f"the provider {self.name} needs the server's address: {example}.")
        try:
            protect_url(text)
            url = httpx.URL(text)
            if url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 2**16:
                protect_url(str(url))  # as httpx spells it
                return url
        except (ValueError, httpx.InvalidURL):
            pass
        # Not quoted, since a password cannot be found in a URL that does not parse.
        raise InputError(f"the base URL is not an http:// or https:// address like {example}.")


PROVIDERS: Mapping[str, Provider] = {
    provider.name: provider
    for provider in (
        Provider("openai", "https://api.openai.com/v1", "OPENAI_API_KEY", "responses"),
        Provider("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "messages"),
        Provider("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        Provider(
            "gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"
        ),
        Provider("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
        Provider("ollama", "http://localhost:11434/v1", "OLLAMA_API_KEY", self_hosted=True),
        Provider("chat", None, "SETSHIFT_API_KEY", self_hosted=True),
    )
}
