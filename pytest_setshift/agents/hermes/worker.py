"""Runs Hermes Agent, under the interpreter of its own environment. A script, never imported.

It asks its parent about every request and call, in JSON lines on stdin and stdout.
"""

import json
import os
import re
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

_TOOLSET = "setshift"
_SKILL_TOOLS = ["skill_view", "skills_list"]
# Hermes runs its own tool for these names, whatever is registered under them.
_RESERVED = {"clarify", "delegate_task", "memory", "read_terminal", "session_search", "todo"}
# Off: all that reaches other hosts, asks a model on the side, or remembers outside the history.
_CONFIG = {
    "agent": {"environment_probe": False},
    "auxiliary": {"title_generation": {"enabled": False}},
    "compression": {"enabled": False},
    "curator": {"enabled": False},
    "lsp": {"enabled": False},
    "memory": {"memory_enabled": False, "user_profile_enabled": False, "nudge_interval": 0},
    "model": {"context_length": 1_000_000},
    "model_catalog": {"enabled": False},
    "security": {"allow_lazy_installs": False, "tirith_enabled": False},
    "skills": {"creation_nudge_interval": 0},
    "tools": {"tool_search": {"enabled": "off"}},
}


class _Parent:
    """The pipes to the process that started this worker."""

    def __init__(self) -> None:
        # Hermes prints even in quiet mode, so it gets other streams than ours.
        self.incoming = os.fdopen(os.dup(0), "rb")
        self._outgoing = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._lock = threading.Lock()

    def tell(self, kind: str, **fields: Any) -> None:
        self._outgoing.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")
        self._outgoing.flush()

    def ask(self, kind: str, **fields: Any) -> Any:
        with self._lock:
            try:
                self.tell(kind, **fields)
                return json.loads(self.incoming.readline())
            except (OSError, ValueError):
                os._exit(1)  # the parent is gone, and Hermes would catch any exception and go on


class _Session:
    """One Hermes agent, whose tool calls go to the parent."""

    def __init__(self, parent: _Parent, setup: dict[str, Any]) -> None:
        self._parent = parent
        self._setup = setup
        self._call_id: str | None = None
        _furnish_home(setup["skills"])  # first, since Hermes reads it on import
        agent_class = import_module("run_agent").AIAgent

        order = [tool["name"] for tool in setup["tools"]]
        if taken := {*_RESERVED, *_SKILL_TOOLS}.intersection(order):
            reason = f"Hermes keeps the tool name {min(taken)!r} for itself. Rename that tool."
            parent.ask("refusal", reason=reason)
        registry = import_module("tools.registry").registry
        for tool in setup["tools"]:
            handler = partial(self._call, tool["name"])
            registry.register(tool["name"], _TOOLSET, tool, handler, override=True)
        order += _SKILL_TOOLS if setup["skills"] else []
        import_module("toolsets").create_custom_toolset(_TOOLSET, "Simulated tools", order)

        self._agent = agent_class(
            **setup["arguments"],
            provider="custom",
            api_mode="chat_completions",
            enabled_toolsets=[_TOOLSET],
            max_iterations=1_000_000,
            tool_delay=0,
            tool_start_callback=self._before_call,
            quiet_mode=True,
            skip_context_files=True,
            skip_memory=True,
        )
        self._agent.tools.sort(key=lambda tool: order.index(tool["function"]["name"]))
        plugins = import_module("hermes_cli.plugins")
        plugin = plugins.PluginContext(
            plugins.PluginManifest(_TOOLSET), plugins.get_plugin_manager()
        )
        plugin.register_middleware("llm_execution", self._request)
        plugin.register_hook("post_api_request", self._after_response)

    def play(self, turn: dict[str, Any]) -> None:
        system_prompt = turn["system_prompt"] or self._first_system_prompt()
        self._agent._cached_system_prompt = system_prompt
        result = self._agent.run_conversation(turn["prompt"], conversation_history=turn["history"])
        self._agent.clear_interrupt()
        self._parent.tell(
            "end",
            # When it stops early, Hermes puts a notice of its own in the reply's place.
            reply=result["final_response"] if _is_finished(result) else None,
            history=result["messages"],
            system_prompt=system_prompt,
            failure=result.get("failed") and str(result.get("error") or result["final_response"]),
        )

    def _first_system_prompt(self) -> str:
        """Hermes's own, with its index of skills in display order instead of by name."""
        lines = self._agent._build_system_prompt(self._setup["instructions"]).split("\n")
        places = [
            number
            for skill in self._setup["skills"]
            for number, line in enumerate(lines)
            if line.startswith(f"    - {skill['name']}:")
        ]
        for place, line in zip(sorted(places), [lines[place] for place in places], strict=True):
            lines[place] = line
        return "\n".join(lines)

    def _request(self, *, next_call: Callable[[], Any], **_: Any) -> Any:
        if not self._parent.ask("request"):
            self._agent.interrupt()  # which `next_call` sees before it sends anything
        response = next_call()
        if usage := self._agent._usage_summary_for_api_request_hook(response):
            tokens = [usage["prompt_tokens"], usage["output_tokens"], usage["cache_read_tokens"]]
            tokens.append(usage.get("cache_write_tokens", 0))
            self._parent.ask("usage", amounts=[*tokens, getattr(response.usage, "cost", None)])
        return response

    def _after_response(self, *, assistant_message: Any, **_: Any) -> None:
        calls = assistant_message.tool_calls or []
        attempts = [[call.id, call.function.name, call.function.arguments] for call in calls]
        self._parent.ask("attempts", attempts=attempts, offered=list(self._agent.valid_tool_names))

    def _before_call(self, call_id: str, *_: Any) -> None:
        self._call_id = call_id

    def _call(self, name: str, arguments: dict[str, Any], **_: Any) -> str:
        answer = self._parent.ask("call", attempt=[self._call_id, name, arguments])
        if answer["done"]:
            self._agent.interrupt()
        return str(answer["text"])


def _is_finished(result: dict[str, Any]) -> bool:
    return not (result.get("interrupted") or result.get("partial"))


def _furnish_home(skills: list[dict[str, Any]]) -> None:
    home = Path(os.environ["HERMES_HOME"])
    (home / "config.yaml").write_text(json.dumps(_CONFIG))
    (home / ".no-bundled-skills").touch()
    for skill in skills:
        folder = home / "skills" / "general" / re.sub(r"[^\w-]", "-", skill["name"])
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(skill["text"], encoding="utf-8")


def main() -> None:
    parent, session = _Parent(), None
    for line in parent.incoming:
        turn = json.loads(line)
        session = session or _Session(parent, turn)
        session.play(turn)


if __name__ == "__main__":
    main()
