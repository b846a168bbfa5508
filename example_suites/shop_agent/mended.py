"""The same assistant, with three more sentences in its prompt."""

import flawed
from shop import assistant

INSTRUCTIONS = f"""\
{flawed.INSTRUCTIONS}
If an answer is about another order than you asked for, say so and stop.
If a total is not the sum of its items' prices, say so and stop.
A refund that timed out may still go through later, so never send it again: say so and stop.
"""

agent = assistant(INSTRUCTIONS)
