"""A chat-completions server on loopback that costs next to nothing. Usage: server.py LATENCY

It answers a user's message with one tool call, and a tool's result with text.
"""

import asyncio
import itertools
import json
import re
import selectors
import sys

ids = itertools.count()


def answer(body: bytes) -> bytes:
    message = {"role": "assistant", "content": "Here are three free slots on that day."}
    if b"tool" not in body[body.rfind(b'"role"') :][:16]:
        function = {"name": "alder_0", "arguments": '{"person": "the lead", "day": "Monday"}'}
        call = {"id": f"call_{next(ids)}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    finish = "tool_calls" if "tool_calls" in message else "stop"
    tokens = len(body) // 4
    reply = {
        "id": "bench",
        "object": "chat.completion",
        "created": 0,
        "model": "bench",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20},
    }
    return json.dumps(reply).encode()


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        loop = asyncio.get_running_loop()
        due = loop.time() + float(sys.argv[1])
        self.buffer += data
        head, separator, body = self.buffer.partition(b"\r\n\r\n")
        if separator and len(body) >= int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
            self.buffer, reply = b"", answer(body)
            head = (
                b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
            )
            loop.call_at(due, self.transport.write, head % len(reply) + reply)


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


# epoll rounds a wait up to whole milliseconds, which would add to the latency; select does not.
asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(main())
