import asyncio

import work
from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def find_slots(**arguments):
    return {"ok": True, **work.SLOTS}


async def play(url, conversations):
    tools = [Tool.from_schema(find_slots, n, work.DESCRIPTION, work.SCHEMA) for n in work.TOOLS]
    model = OpenAIChatModel("bench", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, instructions=work.SYSTEM, tools=tools)
    for _ in range(conversations):
        history = []
        for _ in range(work.TURNS):
            history = (await agent.run(work.PROMPT, message_history=history)).all_messages()
        assert len(history) == 4 * work.TURNS


work.measure(lambda *arguments: asyncio.run(play(*arguments)))
