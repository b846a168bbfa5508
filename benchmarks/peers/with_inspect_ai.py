import json

import inspect_ai
import work
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, get_model
from inspect_ai.solver import solver
from inspect_ai.tool import ToolDef


def tool(name):
    async def find_slots(person: str, day: str):
        return json.dumps({"ok": True, **work.SLOTS})

    parameters = {key: each["description"] for key, each in work.SCHEMA["properties"].items()}
    return ToolDef(find_slots, name, work.DESCRIPTION, parameters).as_tool()


@solver
def converse():
    async def solve(state, generate):
        state.tools = [tool(name) for name in work.TOOLS]
        state.messages = [ChatMessageSystem(content=work.SYSTEM)]
        for _ in range(work.TURNS):
            state.messages.append(ChatMessageUser(content=work.PROMPT))
            state = await generate(state)
        assert len(state.messages) == 1 + 4 * work.TURNS
        return state

    return solve


def play(url, conversations):
    model = get_model("openai-api/bench/bench", base_url=url, api_key="none")
    task = inspect_ai.Task([Sample(work.PROMPT) for _ in range(conversations)], solver=converse())
    [log] = inspect_ai.eval(task, model=model, max_samples=1, display="none")
    assert log.status == "success", log.error


work.measure(play)
