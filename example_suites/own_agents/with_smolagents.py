"""An adapter for smolagents. Play it with `--setshift-agent=with_smolagents.py:agent`."""

import json

from smolagents import ActionStep, OpenAIModel, TaskStep, Timing, Tool, ToolCall, ToolCallingAgent

model = OpenAIModel("gpt-5.5")


class Shown(Tool):
    output_type = "string"
    skip_forward_signature_validation = True

    def __init__(self, tool):
        super().__init__()
        self.name, self.description = tool.name, tool.description
        required = tool.parameters.get("required", [])
        self.inputs = {
            name: {"type": "any", "description": "", "nullable": name not in required, **schema}
            for name, schema in tool.parameters.get("properties", {}).items()
        }


def agent(turn):
    class Relayed(ToolCallingAgent):
        # Here, not in the tools: smolagents stops bad calls before they reach a tool.
        def execute_tool_call(self, name, arguments):
            if name == "final_answer":
                return super().execute_tool_call(name, arguments)
            return json.dumps(turn.call(name, arguments))

    tools = [Shown(tool) for tool in turn.tools]
    smol = Relayed(tools, model, instructions=turn.system, max_tool_threads=1, verbosity_level=-1)
    history = turn.state.setdefault("history", [])
    smol.memory.steps = [load(step) for step in history]
    history.append({"task": turn.prompt})
    for step in smol.run(turn.prompt, reset=False, stream=True, max_steps=200):
        if isinstance(step, ActionStep):
            history.append(dump(step))
            if message := step.model_output_message:
                report(turn, message.raw.usage)  # smolagents' own counts leave out the cache
            if step.is_final_answer or turn.done:
                return step.observations if step.is_final_answer else None
    return None


def report(turn, usage):
    details = usage.prompt_tokens_details
    turn.add_usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cached_tokens=details and details.cached_tokens,
        cache_write_tokens=details and details.cache_write_tokens,
    )


def dump(step):
    calls = [[call.name, call.arguments, call.id] for call in step.tool_calls or []]
    seen = f"Error: {step.error}" if step.error else step.observations
    return {"said": step.model_output, "calls": calls, "seen": seen}


def load(step):
    if "task" in step:
        return TaskStep(step["task"])
    calls = [ToolCall(*call) for call in step["calls"]] or None
    return ActionStep(
        0, Timing(0), model_output=step["said"], tool_calls=calls, observations=step["seen"]
    )
