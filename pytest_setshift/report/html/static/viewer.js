// Unpacks the transcripts, shows one turn beside what was hidden from the agent, and searches them.
//
// The viewer and the search read the same lines, from `entriesOf` and `faultLines`, so whatever a
// turn shows can be found. Text enters the page as text nodes only.

// --- Unpacking what transcripts.py has packed, a section at a time and only on use

const unpacked = new Map();

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const content = await new Response(stream).json();
  const calls = content.calls.map(([tool, sent, result, truth, outcome, mark]) => (
    { tool, sent, result, truth, outcome, mark }
  ));
  for (const turn of content.turns) turn.calls = turn.calls.map((index) => calls[index]);
  return content;
}

function contentOf(section) {
  if (!unpacked.has(section)) unpacked.set(section, unpack(section.querySelector("script").text));
  return unpacked.get(section);
}

async function loadConversation(trackId, replicate) {
  const { tracks, turns } = await contentOf(document.getElementById(trackId).closest("section"));
  const track = tracks[trackId];
  const turnsOf = (each) => (each?.replicates[replicate] ?? []).map((index) => turns[index]);
  const faults = track.faults[replicate] ?? {};
  return { trackId, track, replicate, faults, turns: turnsOf(track), control: turnsOf(tracks[track.control]) };
}

// --- A turn as lines of text

const line = (style, text) => ({ style, text });
const labelled = (label, style, texts) => (
  texts.some(Boolean) ? [line("label", label), ...texts.map((text) => line(style, text))] : []
);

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
    { ...line("data", `${call.tool} ${call.sent}`), tool: call.tool },
    line("data result", call.result),
  ];
  return { name: "call", seen, hidden: call.truth ? [line("", call.truth)] : [], mark: call.mark, call: first };
}

// Each entry has what the agent saw or did, and what was hidden from it.
function entriesOf(turn) {
  const entry = (name, seen, hidden, mark = "") => ({ name, seen, hidden, mark });
  const reply = [line("label", turn.reply ? "Reply" : "No reply"), line("", turn.reply)];
  const writes = turn.writes.map(([text, mark]) => line(`write ${mark}`, text));
  return [
    entry("request", labelled("Request", "", [turn.prompt]), labelled("Hidden from the agent", "", turn.truths)),
    ...runsOf(turn.calls).map(callEntry),
    entry("reply", reply, labelled("Judge", "", [turn.judgement])),
    entry("error", labelled("The agent crashed or timed out", "data", [turn.error]), [], "crash"),
    entry("writes", [], writes.length ? [line("label", "Writes by the end of this turn"), ...writes] : []),
  ].filter(({ seen, hidden }) => seen.length || hidden.length);
}

function faultLines({ lines: [diagnosis, ...deeds], advice }) {
  const tries = advice.map((text) => line("muted", `Try: ${text}`));
  return [line("finding", diagnosis), ...deeds.map((text) => line("", text)), ...tries];
}

// --- The viewer

const viewer = document.querySelector("dialog");
const part = (name) => document.getElementById(`viewer-${name}`);
let shown;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function paragraph({ style, text, tool }) {
  if (tool === undefined) return element("p", style, ...marked(text));
  return element("p", style, element("span", "tool", ...marked(tool)), ...marked(text.slice(tool.length)));
}

function entryElement({ seen, hidden, mark }) {
  const truth = element("div", `truth ${mark}`, ...hidden.map(paragraph));
  const sides = seen.length ? [element("div", "seen", ...seen.map(paragraph)), truth] : [truth];
  return element("div", "entry", ...sides);
}

function besideControl(own, { track, control }, index) {
  const side = (title, ...content) => element("div", "side", element("h3", "", title), ...content);
  const ended = [element("p", "muted", "The control has no such turn.")];
  const unchanged = control[index] ? entriesOf(control[index]).map(entryElement) : ended;
  return element("div", "sides", side(`With ${track.name}`, ...own), side("The control, with no change", ...unchanged));
}

// The answer that led to a deed may be some turns back, so the latest such answer is shown again.
function whereTheyPart({ trackId, replicate, turns }, index) {
  const fork = turns.findIndex((turn) => turn.afterChange);
  if (fork === index) return element("div", "parting", element("p", "", "The two conversations part in this turn."));
  const link = element("a", "", `turn ${fork + 1}`);
  link.href = addressOf({ track: trackId, replicate, turn: fork });
  const altered = turns.slice(fork, index).flatMap(entriesOf).findLast(({ mark }) => mark === "altered");
  const since = altered ? ". The last answer that was changed before this turn:" : ".";
  const sentence = element("p", "", "The two conversations parted in ", link, since);
  return element("div", "parting", sentence, ...(altered ? [entryElement(altered)] : []));
}

function showTurn(conversation, index, callIndex) {
  const { track, replicate, turns, faults } = conversation;
  const turn = turns[index];
  shown = conversation;
  const entries = entriesOf(turn);
  const own = entries.map(entryElement);
  const hasParted = track.control && turn.afterChange;
  part("turn").replaceChildren(
    ...(faults[index] ? [element("div", "fault", ...faultLines(faults[index]).map(paragraph))] : []),
    ...(hasParted ? [whereTheyPart(conversation, index), besideControl(own, conversation, index)] : own),
  );
  part("place").textContent = `${track.player} · ${track.setting} · replicate ${replicate}`;
  part("title").replaceChildren(...marked(turn.title));
  part("command").textContent =
    `setshift show ${document.body.dataset.run} ${track.flags} --replicate=${replicate}`;
  part("previous").setAttribute("aria-disabled", index === 0);
  part("next").setAttribute("aria-disabled", index === turns.length - 1);
  // A link inside the turn that was shown has just gone, and would take the keys with it.
  const needsFocus = !viewer.open || !viewer.contains(document.activeElement);
  if (!viewer.open) viewer.showModal();
  if (needsFocus) part("turn").focus();
  part("turn").scrollTop = 0;
  const chosen = own[entries.findLastIndex((entry) => entry.call <= callIndex)];
  chosen?.setAttribute("aria-current", true);
  (chosen ?? part("turn").querySelector("mark"))?.scrollIntoView({ block: hasParted ? "nearest" : "center" });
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

// --- The search. The browser's own cannot see the transcripts while they are packed.

const HITS_AT_ONCE = 20;
const CONTEXT = 60;

const searchBox = document.getElementById("search");
const hitPart = (name) => document.getElementById(`hits-${name}`);
let unlisted = [];
let typing;

// Letter case and the kind of white space do not matter. All else is taken literally.
function wanted() {
  const words = searchBox.value.split(/\s+/).filter(Boolean);
  const literal = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  return words.length ? new RegExp(`(${literal.join("\\s+")})`, "iu") : null;
}

// A text as nodes, with what is being searched for marked.
function marked(text) {
  const pattern = wanted();
  if (!pattern) return [text];
  return text.split(pattern).map((piece, index) => (index % 2 ? element("mark", "", piece) : piece));
}

function* textsOf(turn) {
  for (const { name, seen, hidden, call } of entriesOf(turn)) {
    for (const { text } of seen) yield { label: name, text, call };
    for (const { text } of hidden) yield { label: "truth", text, call };
  }
  yield { label: "title", text: turn.title };
}

function firstMatch(texts, pattern) {
  for (const found of texts) {
    const match = pattern.exec(found.text);
    if (match) return { ...found, start: match.index, end: match.index + match[0].length };
  }
}

// A turn that several paths share is found once, in the first of them that shows the text.
function* hitsIn({ tracks, turns }, pattern) {
  const [searched, found] = [new Set(), new Set()];
  for (const [id, track] of Object.entries(tracks)) {
    for (const [replicate, indices] of track.replicates.entries()) {
      for (const [turn, index] of indices.entries()) {
        if (found.has(index)) continue;
        const fault = track.faults[replicate][turn];
        const aboutFault = fault ? faultLines(fault).map(({ text }) => ({ label: "fault", text })) : [];
        const inTurn = !searched.has(index) && firstMatch(textsOf(turns[index]), pattern);
        const match = inTurn || firstMatch(aboutFault, pattern);
        searched.add(index);
        if (!match) continue;
        found.add(index);
        yield { track, match, place: { track: id, replicate, turn, call: match.call } };
      }
    }
  }
}

function hitItem({ track, place, match: { label, text, start, end } }) {
  const where = `${track.player} · ${track.setting} · replicate ${place.replicate}`;
  const link = element("a", "", `${where} · turn ${place.turn + 1}`);
  link.href = addressOf(place);
  const before = start > CONTEXT ? `…${text.slice(start - CONTEXT, start)}` : text.slice(0, start);
  const after = text.length > end + CONTEXT ? `${text.slice(end, end + CONTEXT)}…` : text.slice(end);
  const match = element("mark", "", text.slice(start, end));
  return element("li", "", link, element("p", "", element("span", "muted", `${label}: `), before, match, after));
}

function listMore() {
  hitPart("list").append(...unlisted.splice(0, HITS_AT_ONCE).map(hitItem));
  hitPart("more").hidden = unlisted.length === 0;
}

async function search() {
  const [typed, pattern] = [searchBox.value, wanted()];
  const sections = pattern ? [...document.querySelectorAll(".study")] : [];
  const contents = await Promise.all(sections.map(contentOf));
  if (searchBox.value !== typed) return;
  unlisted = contents.flatMap((content) => [...hitsIn(content, pattern)]);
  const count = unlisted.length;
  const turns = count > 1 ? `${count.toLocaleString("en")} turns hold` : `${count || "No"} turn holds`;
  hitPart("count").textContent = `${turns} “${typed.trim()}”.`;
  hitPart("list").replaceChildren();
  listMore();
  document.getElementById("hits").hidden = !pattern;
}

searchBox.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(search, 150);
});
searchBox.addEventListener("search", search);
hitPart("more").addEventListener("click", listMore);
