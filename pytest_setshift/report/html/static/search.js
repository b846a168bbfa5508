// Finds text in the transcripts, which the browser's own search cannot see while they are packed.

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
  yield { label: "request", text: turn.prompt };
  for (const [call, { tool, sent, result, truth }] of turn.calls.entries()) {
    if (turn.calls[call] === turn.calls[call - 1]) continue;
    yield { label: "call", text: `${tool} ${sent}`, call };
    yield { label: "result", text: result, call };
    yield { label: "truth", text: truth, call };
  }
  yield { label: "reply", text: turn.reply };
  yield { label: "error", text: turn.error };
  yield { label: "judge", text: turn.judgement };
  for (const text of turn.truth) yield { label: "truth", text };
}

function firstMatch(turn, pattern) {
  for (const found of textsOf(turn)) {
    const match = pattern.exec(found.text);
    if (match) return { ...found, start: match.index, end: match.index + match[0].length };
  }
}

// A turn that several paths share is found once, in the first of them.
function* hitsIn({ tracks, turns }, pattern) {
  const searched = new Set();
  for (const [id, track] of Object.entries(tracks)) {
    for (const [replicate, indices] of track.replicates.entries()) {
      for (const [turn, index] of indices.entries()) {
        const match = !searched.has(index) && firstMatch(turns[index], pattern);
        searched.add(index);
        if (match) yield { track, match, place: { track: id, replicate, turn, call: match.call } };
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
  return element("li", "", link, line("", element("span", "muted", `${label}: `), before, match, after));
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
hitPart("more").addEventListener("click", listMore);
