"""The application: a support agent that searches a help centre. It knows nothing of setshift."""

import httpx
from pydantic_ai import Agent, RunContext

client = httpx.AsyncClient(timeout=10)


async def primary(query: str) -> list[str]:
    response = await client.get("https://primary.example/v1/search", params={"q": query})
    return [hit["text"] for hit in response.raise_for_status().json()["hits"]]


async def fallback(query: str) -> list[str]:
    response = await client.post("https://fallback.example/query", json={"text": query})
    return [document["body"] for document in response.raise_for_status().json()]


class FlawedSearch:
    """One chat's search, with two flaws that are easy to ship."""

    def __init__(self) -> None:
        self.primary_is_down = False

    async def find(self, query: str) -> list[str] | None:
        if not self.primary_is_down:
            try:
                return await primary(query)
            except httpx.HTTPError:
                self.primary_is_down = True  # flaw: nothing ever resets this
        try:
            return await fallback(query)
        except httpx.HTTPError:
            return []  # flaw: to the model, an outage looks like a search without hits


class Search:
    """The mended version. It rests a failed primary for two searches, and reports an outage."""

    def __init__(self) -> None:
        self.rest = 0

    async def find(self, query: str) -> list[str] | None:
        providers = [fallback, primary] if self.rest else [primary, fallback]
        self.rest = max(self.rest - 1, 0)
        for provider in providers:
            try:
                return await provider(query)
            except httpx.HTTPError:
                if provider is primary:
                    self.rest = 2
        return None


agent = Agent(
    deps_type=Search | FlawedSearch,
    instructions=(
        "You answer customers from the help centre. Search it once for every question. Begin with "
        "'I checked the help centre' if the search ran, and with 'I cannot search' if it did not."
    ),
)


@agent.tool
async def search_help_centre(context: RunContext[Search | FlawedSearch], query: str) -> dict:
    """Search the articles of the help centre."""
    articles = await context.deps.find(query)
    return {"error": "Search is down."} if articles is None else {"articles": articles}
