"""An agent that takes its tools over MCP. Play it with `--setshift-agent=with_mcp.py:agent`."""

from agents import Agent, RunConfig, Runner
from agents.mcp import MCPServerStreamableHttp

from pytest_setshift import mcp_url


async def agent(turn):
    async with MCPServerStreamableHttp({"url": mcp_url(turn)}) as server:
        researcher = Agent("researcher", instructions=turn.system, mcp_servers=[server])
        items = [*turn.state.get("history", []), {"role": "user", "content": turn.prompt}]
        config = RunConfig(model=turn.model, tracing_disabled=True)
        result = await Runner.run(researcher, items, max_turns=200, run_config=config)
    for usage in (response.usage for response in result.raw_responses):
        turn.add_usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.input_tokens_details.cached_tokens,
            cache_write_tokens=usage.input_tokens_details.cache_write_tokens,
        )
    turn.state["history"] = result.to_input_list()
    return result.final_output
