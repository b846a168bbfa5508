"""Turns logs, and the controls of a run, into scenarios.

A log's format has two parts, which are read apart, so that any two go together.

- The shape of its messages, such as OpenAI's or Anthropic's. A new one is two functions in
  `messages.py`, and a line in its `_SHAPES`.
- Its container, which says where the messages are, such as a span or a Langfuse trace. A new one is
  a file beside `opentelemetry.py` and `langfuse.py`, and a line in `_CONTAINERS` in `records.py`.

The data goes from `files.py` (JSON values) through `records.py` (what each holds) and `traces.py`
(spans, put together) to `conversations.py`, which keeps the longest copy of each conversation.
`selection.py` picks scenarios from those, and `masking.py` takes the secrets out of them.
`runs.py` gives the conversations of a run, in place of those of logs.
"""
