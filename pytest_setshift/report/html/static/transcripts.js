// Unpacks what packing.py has packed, a section at a time and only on use.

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
  const indices = track.replicates[replicate] ?? [];
  return { trackId, track, replicate, turns: indices.map((index) => turns[index]) };
}

// The turn and call in a strip's column. A turn has a cell, and each call may have one too.
function locate({ track, turns }, column) {
  if (!track.cellPerCall) return { turn: column, call: -1 };
  let turn = 0;
  while (column > turns[turn].calls.length) column -= turns[turn++].calls.length + 1;
  return { turn, call: column - 1 };
}
