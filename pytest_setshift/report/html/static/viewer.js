// Shows one turn beside the hidden truth. Text enters the page as text nodes only.

const viewer = document.querySelector("dialog");
const part = (name) => document.getElementById(`viewer-${name}`);
let shown;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function entry(seen, truth = [], mark = "") {
  const sides = [element("div", "seen", ...seen), element("div", `truth ${mark}`, ...truth)];
  return element("div", "entry", ...sides);
}

const line = (className, ...children) => element("p", className, ...children);

function callEntry(call, index) {
  const seen = [
    line("label", `Call ${index + 1}: ${call.outcome}`),
    line("data", element("span", "tool", call.tool), " ", call.arguments),
    line("data muted", "→ ", call.result),
  ];
  return entry(seen, call.truth ? [line("", call.truth)] : [], call.mark);
}

function showTurn(conversation, index, callIndex = -1) {
  const { track, replicate, turns } = conversation;
  const turn = turns[index];
  if (!turn) return;
  shown = { conversation, index };
  const calls = turn.calls.map(callEntry);
  const truth = [line("label", "Hidden from the agent"), ...turn.truth.map((t) => line("", t))];
  part("turn").replaceChildren(
    entry([line("label", "Request"), line("", turn.prompt)], truth),
    ...calls,
    entry([line("label", turn.reply ? "Reply" : "No reply"), line("", turn.reply)]),
    ...(turn.error ? [entry([line("label", "Error"), line("data", turn.error)])] : []),
  );
  part("place").textContent = `${track.player} · ${track.setting} · replicate ${replicate}`;
  part("title").textContent = turn.title;
  part("command").textContent =
    `setshift show ${document.body.dataset.run} ${track.flags} --replicate=${replicate}`;
  part("previous").setAttribute("aria-disabled", index === 0);
  part("next").setAttribute("aria-disabled", index === turns.length - 1);
  if (!viewer.open) viewer.showModal();
  part("turn").scrollTop = 0;
  calls[callIndex]?.setAttribute("aria-current", true);
  calls[callIndex]?.scrollIntoView({ block: "center" });
}

const step = (by) => showTurn(shown.conversation, shown.index + by);

part("previous").addEventListener("click", () => step(-1));
part("next").addEventListener("click", () => step(1));
part("close").addEventListener("click", () => viewer.close());
// A press on the backdrop reaches the dialog itself.
viewer.addEventListener("pointerdown", (event) => event.target === viewer && viewer.close());
viewer.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && !event.altKey && !event.metaKey && !event.shiftKey) step(by);
});

for (const button of document.querySelectorAll("[data-open]")) {
  const { open, replicate, turn } = button.dataset;
  button.addEventListener("click", async () =>
    showTurn(await loadConversation(open, Number(replicate)), Number(turn)),
  );
}
