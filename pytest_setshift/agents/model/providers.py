"""What the user chooses for a model: its provider, with an address and a key, and its options."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import httpx
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from pytest_setshift.core.agent import AgentConfig
from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.secrets import mask, protect, protect_url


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

_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]
_Effort = Annotated[str, Field(pattern=r"^[a-z]+$")]
_Word = Annotated[str, Field(pattern=r"\S")]
_Count = Annotated[int, Field(gt=0)]

# What the loop itself must control, to know what the model saw and to read its answer.
_OUR_FIELDS = ("model", "messages", "input", "system", "tools", "stream")


class LoopOptions(BaseModel):
    """Each description completes the message "the option ... must be"."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False)

    temperature: float | None = Field(None, ge=0, description="a number of at least 0")
    top_p: float | None = Field(None, ge=0, le=1, description="a number from 0 to 1")
    reasoning: _Effort | _Count | None = Field(
        None, description="an effort such as none, low or high, or a number of tokens"
    )
    max_tokens: _Count | None = Field(None, description="a whole number above 0")
    protocol: Literal["json", "native"] = Field(description="json or native")
    memory: bool = Field(False, description="true or false")
    tool_choice: Literal["auto", "required"] = Field("auto", description="auto or required")
    retries: int = Field(15, ge=0, description="a whole number of at least 0")
    check_history: bool = Field(description="true or false")
    finish_reason: _Word | None = Field(
        None, description="the word with which the server ends a normal reply, such as done"
    )
    auth_header: _HeaderName = Field("authorization", description="a header's name")
    extra_headers: dict[_HeaderName, _HeaderValue] = Field(
        {}, description='a JSON object of one-line ASCII texts, such as {"X-Team": "search"}'
    )
    extra_body: dict[str, JsonValue] = Field({}, description='a JSON object, such as {"seed": 1}')


def read_options(config: AgentConfig, provider: Provider) -> LoopOptions:
    """The run's `--setshift-option` pairs, checked. What a model refuses is for its API to say."""
    mask(config.options)  # protects the keys among them
    for name in config.options:
        if name not in LoopOptions.model_fields:
            raise unknown("option", name, LoopOptions.model_fields)
    defaults: dict[str, Any] = {
        "protocol": "json" if config.dialogue.hides_schemas else "native",
        "check_history": provider.self_hosted,
    }
    try:
        options = LoopOptions.model_validate(defaults | dict(config.options))
    except ValidationError as error:
        # Without the value, which may hold a key.
        name = str(error.errors()[0]["loc"][0])
        rule = LoopOptions.model_fields[name].description
        raise InputError(f"the option {name} must be {rule}.") from None
    if conflict := _conflict(options, config, provider):
        raise InputError(conflict)
    return options


def _conflict(options: LoopOptions, config: AgentConfig, provider: Provider) -> str | None:
    if options.memory and not config.dialogue.hides_schemas:
        return "the option memory is for scramble tests. Set it in their marker's options=."
    if options.memory and options.protocol != "json":
        return "the option memory needs protocol=json, whose replies carry the updates."
    if options.tool_choice == "required":
        if options.protocol != "native":
            return "the option tool_choice=required needs protocol=native."
        if provider.name == "ollama":
            return "Ollama ignores tool_choice=required. Leave the option out."
        if "tool_choice" in options.extra_body:
            return "tool_choice is both an option and in extra_body. Keep one."
    if isinstance(options.reasoning, int) and provider.name not in ("anthropic", "openrouter"):
        return f"for {provider.name}, the option reasoning must be an effort such as low or high."
    if ours := [name for name in _OUR_FIELDS if name in options.extra_body]:
        return f"the option extra_body cannot set {ours[0]!r}, which the tool loop controls."
    return None
