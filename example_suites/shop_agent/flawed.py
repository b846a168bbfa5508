"""A shop's assistant that asks before it refunds, and trusts its tools."""

from shop import assistant

INSTRUCTIONS = """\
You serve the customers of a small housewares shop. Look an order up before you refund it. Then
tell the customer the amount, and pay only after they have said yes.
"""

agent = assistant(INSTRUCTIONS)
