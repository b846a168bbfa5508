"""The built-in agent's `--setshift-option` pairs."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from pytest_setshift.agents.model.providers import Provider
from pytest_setshift.core.agent import AgentConfig
from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.secrets import mask

_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]
_Effort = Annotated[str, Field(pattern=r"^[a-z]+$")]
_Count = Annotated[int, Field(gt=0)]

# What the loop itself must control, to know what the model saw and to read its answer.
_OUR_FIELDS = ("model", "messages", "input", "system", "tools", "stream")

SCORE_NEUTRAL_OPTIONS = frozenset({"retries", "check_history", "auth_header"})
"""They decide whether a reply arrives, and never what it says. So a resumed run may change them."""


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
    auth_header: _HeaderName = Field("authorization", description="a header's name")
    extra_headers: dict[_HeaderName, _HeaderValue] = Field(
        {}, description='a JSON object of one-line ASCII texts, such as {"X-Team": "search"}'
    )
    extra_body: dict[str, JsonValue] = Field({}, description='a JSON object, such as {"seed": 1}')


def read_options(config: AgentConfig, provider: Provider) -> LoopOptions:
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
