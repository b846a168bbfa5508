"""The built-in agent, which is a model in our own tool loop, and the model that judges replies.

From the top down: `loop` plays a turn, and `judge` asks a single question. Both go through
`client`, which builds each request and reads its answer. It has a `wire` format spell them (`chat`,
`responses` or `messages`), and a `server` send them. `faults` tells the providers' errors apart,
and `providers` holds what the user chooses.
"""

from pytest_setshift.agents.model.loop import model_agent
from pytest_setshift.agents.model.providers import PROVIDERS
from pytest_setshift.agents.model.server import reset

__all__ = ["PROVIDERS", "model_agent", "reset"]
