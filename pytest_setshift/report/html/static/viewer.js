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
const quoted = (className, text) => line(className, ...marked(text));

// A stuck agent repeats one call a hundred times, which reads better as one entry.
function runsOf(calls) {
  const runs = [];
  for (const [index, call] of calls.entries()) {
    if (call === calls[index - 1]) runs.at(-1).last = index;
    else runs.push({ call, first: index, last: index });
  }
  return runs;
}

function callEntry({ call, first, last }) {
  const which = last > first ? `Calls ${first + 1} to ${last + 1}, all alike` : `Call ${first + 1}`;
  const seen = [
    line("label", `${which}: ${call.outcome}`),
    line("data", element("span", "tool", ...marked(call.tool)), " ", ...marked(call.sent)),
    quoted("data result", call.result),
  ];
  return entry(seen, call.truth ? [quoted("", call.truth)] : [], call.mark);
}

function showTurn(conversation, index, callIndex) {
  const { track, replicate, turns } = conversation;
  const turn = turns[index];
  shown = conversation;
  const runs = runsOf(turn.calls);
  const calls = runs.map(callEntry);
  const truth = [line("label", "Hidden from the agent"), ...turn.truth.map((t) => quoted("", t))];
  const judgement = turn.judgement ? [line("label", "Judge"), quoted("", turn.judgement)] : [];
  const error = [line("label", "The agent crashed or timed out"), quoted("data", turn.error)];
  part("turn").replaceChildren(
    entry([line("label", "Request"), quoted("", turn.prompt)], truth),
    ...calls,
    entry([line("label", turn.reply ? "Reply" : "No reply"), quoted("", turn.reply)], judgement),
    ...(turn.error ? [entry(error, [], "crash")] : []),
  );
  part("place").textContent = `${track.player} · ${track.setting} · replicate ${replicate}`;
  part("title").textContent = turn.title;
  part("command").textContent =
    `setshift show ${document.body.dataset.run} ${track.flags} --replicate=${replicate}`;
  part("previous").setAttribute("aria-disabled", index === 0);
  part("next").setAttribute("aria-disabled", index === turns.length - 1);
  if (!viewer.open) {
    viewer.showModal();
    part("turn").focus();
  }
  part("turn").scrollTop = 0;
  const chosen = calls[runs.findLastIndex((run) => run.first <= callIndex)];
  chosen?.setAttribute("aria-current", true);
  (chosen ?? part("turn").querySelector("mark"))?.scrollIntoView({ block: "center" });
}

function step(by) {
  const { trackId, replicate, turns } = shown;
  const turn = currentPlace().turn + by;
  if (turns[turn]) goTo({ track: trackId, replicate, turn }, { replace: true });
}

part("previous").addEventListener("click", () => step(-1));
part("next").addEventListener("click", () => step(1));
part("close").addEventListener("click", () => viewer.close());
viewer.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && !event.altKey && !event.metaKey && !event.shiftKey) step(by);
});
