"""The same agent in each framework: instructions and a setting of its own, and its own tools."""

INSTRUCTIONS = "You are the newsroom's researcher."


def pydantic_ai_agent(url, tools=(), **options):
    from pydantic_ai import Agent

    from pytest_setshift.agents.frameworks.pydantic_ai import from_pydantic_ai

    settings = {"temperature": 0.25}
    model = pydantic_ai_model(url)
    agent = Agent(model, instructions=INSTRUCTIONS, tools=tools, model_settings=settings)
    return from_pydantic_ai(agent, **options)


def pydantic_ai_model(url):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel("fake", provider=OpenAIProvider(base_url=url, api_key="none"))


def openai_agent(url, tools=(), responses=False, **options):
    from agents import Agent, ModelSettings, function_tool

    from pytest_setshift.agents.frameworks.openai_agents import from_openai_agents

    agent = Agent(
        "researcher",
        instructions=INSTRUCTIONS,
        model=openai_model(url, responses),
        model_settings=ModelSettings(temperature=0.25),
        tools=[function_tool(tool) for tool in tools],
    )
    return from_openai_agents(agent, **options)


def openai_model(url, responses=False):
    from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel
    from openai import AsyncOpenAI

    kind = OpenAIResponsesModel if responses else OpenAIChatCompletionsModel
    return kind("fake", AsyncOpenAI(base_url=url, api_key="none"))


def langchain_agent(url, tools=(), **options):
    from pytest_setshift.agents.frameworks.langchain import from_langchain

    return from_langchain(langchain_model(url), tools, system_prompt=INSTRUCTIONS, **options)


def langchain_model(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="fake", base_url=url, api_key="none", temperature=0.25)


def langgraph_agent(url, tools=(), **options):
    """An agent as one node of a larger graph."""
    from langchain.agents import create_agent
    from langgraph.graph import START, MessagesState, StateGraph

    from pytest_setshift.agents.frameworks.langchain import from_langchain

    model = langchain_model(url)

    def build(simulated, system):
        inner = create_agent(model, simulated or tools, system_prompt=f"{INSTRUCTIONS}\n\n{system}")
        graph = StateGraph(MessagesState).add_node("research", inner)
        return graph.add_edge(START, "research").compile()

    return from_langchain(build, **options)
