// A cmd: agent on the official TypeScript MCP SDK, for any chat-completions server.
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const env = process.env;
// With arguments, they are the command of a stdio server, such as the bridge.
const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "node-agent", version: "1.0.0" });
await client.connect(
  command
    ? new StdioClientTransport({ command, args })
    : new StreamableHTTPClientTransport(new URL(env.SETSHIFT_MCP_URL)),
);
const tools = (await client.listTools()).tools.map(({ name, description, inputSchema }) => ({
  type: "function",
  function: { name, description, parameters: inputSchema },
}));

const saved = join(env.SETSHIFT_WORKDIR, "history.json");
const messages = existsSync(saved)
  ? JSON.parse(readFileSync(saved, "utf8"))
  : [{ role: "system", content: readFileSync(env.SETSHIFT_SYSTEM_FILE, "utf8") }];
messages.push({ role: "user", content: readFileSync(0, "utf8") });

async function ask() {
  const response = await fetch(`${env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${env.OPENAI_API_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ model: env.SETSHIFT_MODEL, messages, tools }),
  });
  if (!response.ok) throw new Error(await response.text());
  const { choices, usage } = await response.json();
  const used = {
    input_tokens: usage.prompt_tokens,
    output_tokens: usage.completion_tokens,
    cached_tokens: usage.prompt_tokens_details?.cached_tokens,
    cache_write_tokens: usage.prompt_tokens_details?.cache_write_tokens,
  };
  appendFileSync(env.SETSHIFT_USAGE_FILE, JSON.stringify(used) + "\n");
  messages.push(choices[0].message);
  return choices[0].message;
}

let message;
while ((message = await ask()).tool_calls?.length) {
  for (const { id, function: call } of message.tool_calls) {
    const result = await client.callTool({ name: call.name, arguments: JSON.parse(call.arguments) });
    messages.push({ role: "tool", tool_call_id: id, content: result.content[0].text });
  }
}
await client.close();
writeFileSync(saved, JSON.stringify(messages));
console.log(message.content);
