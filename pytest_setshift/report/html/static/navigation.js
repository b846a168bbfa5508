// Moves about the page: the tabs, the cursor of a strip, and the address of what is open.

// --- Tabs. One strip of a section shows at a time.

const selectedTabs = () => [...document.querySelectorAll("[role=tab][aria-selected=true]")];
const trackOf = (tab) => tab.getAttribute("aria-controls");

function selectTrack(trackId) {
  const chosen = document.getElementById(`${trackId}-tab`);
  for (const tab of chosen.parentElement.children) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    document.getElementById(trackOf(tab)).hidden = tab !== chosen;
  }
}

for (const list of document.querySelectorAll("[role=tablist]")) {
  const tabs = [...list.children];
  for (const [index, tab] of tabs.entries()) {
    tab.addEventListener("click", () => goTo({ track: trackOf(tab) }));
    tab.addEventListener("keydown", (event) => {
      const to = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
      if (to === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      const next = tabs.at(to % tabs.length);
      goTo({ track: trackOf(next) }, { replace: true });
      next.focus();
    });
  }
}

// --- Strips. A strip is one tab stop with a cursor, since it has no element per cell.

// The turn and call in a strip's column. A turn has a cell, and each call may have one too.
function locate({ track, turns }, column) {
  if (!track.cellPerCall) return { turn: column, call: -1 };
  let turn = 0;
  while (column > turns[turn].calls.length) column -= turns[turn++].calls.length + 1;
  return { turn, call: column - 1 };
}

for (const strip of document.querySelectorAll(".strip")) {
  const lengths = strip.dataset.lengths.split(" ").map(Number);
  const cursor = strip.querySelector(".cursor");
  const [width, height] = [cursor.width.baseVal.value, cursor.height.baseVal.value];
  const readout = strip.closest("section").querySelector(".readout");
  const rows = [...lengths.keys()].filter((index) => lengths[index]);
  let [row, column] = [rows[0], 0];

  async function current() {
    const [replicate, cell] = [row, column];
    const conversation = await loadConversation(strip.parentElement.id, replicate);
    return { conversation, ...locate(conversation, cell) };
  }

  async function move(toRow, toColumn) {
    [row, column] = [toRow, Math.max(0, Math.min(toColumn, lengths[toRow] - 1))];
    cursor.setAttribute("x", column * width);
    cursor.setAttribute("y", row * height);
    const { conversation, turn, call } = await current();
    const { title, calls } = conversation.turns[turn];
    const about = calls[call] && [calls[call].tool.slice(0, 60), calls[call].outcome, calls[call].truth];
    const parts = [`Replicate ${conversation.replicate}`, title, about?.filter(Boolean).join(", ")];
    readout.textContent = parts.filter(Boolean).join(" · ");
  }

  async function open() {
    const { conversation, turn, call } = await current();
    goTo({ track: conversation.trackId, replicate: conversation.replicate, turn, call });
  }

  function point(event) {
    const toCells = cursor.parentElement.getScreenCTM().inverse();
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toCells);
    const [toRow, toColumn] = [Math.floor(y / height), Math.floor(x / width)];
    const onCell = toColumn >= 0 && toColumn < lengths[toRow];
    if (onCell) move(toRow, toColumn);
    return onCell;
  }

  strip.addEventListener("pointermove", point);
  strip.addEventListener("click", (event) => point(event) && open());
  strip.addEventListener("keydown", (event) => {
    const neighbour = (by) => rows[rows.indexOf(row) + by] ?? row;
    const action = {
      ArrowLeft: () => move(row, column - 1),
      ArrowRight: () => move(row, column + 1),
      ArrowUp: () => move(neighbour(-1), column),
      ArrowDown: () => move(neighbour(1), column),
      PageUp: () => move(row, column - 10),
      PageDown: () => move(row, column + 10),
      Home: () => move(row, 0),
      End: () => move(row, Infinity),
      Enter: open,
      " ": open,
    }[event.key];
    if (!action || event.altKey || event.metaKey) return;
    event.preventDefault();
    action();
    cursor.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}

// --- Addresses. They say which tab or turn is open, so that it can be copied and Back works.
// A place has a track and may have a replicate, a turn and a call, which count from 0 here.

const ADDRESS = /^#([0-9a-f]+-s\d+-\d+)(?:\/replicate-(\d+)\/turn-(\d+)(?:\/call-(\d+))?)?$/;

const stray = document.getElementById("stray");

// Says why a link has opened nothing. Each address of a turn begins with the tag of its run.
function reportStrayLink() {
  const { run, tag } = document.body.dataset;
  const isAnothers = /^#([0-9a-f]+-)?s\d/.test(location.hash) && !location.hash.startsWith(`#${tag}-`);
  stray.firstChild.textContent = isAnothers
    ? `That link was made for another report. This one is of the run ${run}.`
    : `This report has nothing at ${location.hash}.`;
  stray.hidden = false;
}

// sections.py spells addresses in the same way.
function addressOf({ track, replicate, turn, call = -1 }) {
  if (turn === undefined) return `#${track}`;
  const address = `#${track}/replicate-${replicate}/turn-${turn + 1}`;
  return call < 0 ? address : `${address}/call-${call + 1}`;
}

function currentPlace() {
  const [, track, replicate, turn, call = 0] = ADDRESS.exec(location.hash) ?? [];
  if (!document.getElementById(`${track}-tab`)) return {};
  if (turn === undefined) return { track };
  return { track, replicate: Number(replicate), turn: turn - 1, call: call - 1 };
}

// Each entry of the history remembers the tabs, and whether Back from it closes a turn.
function remember(backCloses) {
  history.replaceState({ tabs: selectedTabs().map(trackOf), backCloses }, "");
}

function goTo(place, { replace = false } = {}) {
  const address = addressOf(place);
  const stays = replace || address === location.hash;
  const backCloses = stays ? history.state?.backCloses : !viewer.open;
  history[stays ? "replaceState" : "pushState"](null, "", address);
  selectTrack(place.track);
  remember(backCloses);
  return showAddress();
}

async function showAddress() {
  const address = location.hash;
  const { track, replicate, turn, call } = currentPlace();
  if (turn === undefined) return viewer.close();
  const conversation = await loadConversation(track, replicate);
  if (location.hash !== address) return;
  if (conversation.turns[turn]) return showTurn(conversation, turn, call);
  reportStrayLink();
  goTo({ track }, { replace: true });
}

function followHistory() {
  const { track, turn } = currentPlace();
  if (history.state) {
    history.state.tabs.filter((id) => document.getElementById(`${id}-tab`)).forEach(selectTrack);
    showAddress();
    // The browser is about to take the focus away from whatever had opened a turn.
    const focused = document.activeElement;
    setTimeout(() => focused.focus({ preventScroll: true }));
    return;
  }
  // The reader has followed a link, or has typed the address.
  stray.hidden = true;
  if (!track && location.hash && !document.getElementById(location.hash.slice(1))) {
    reportStrayLink();
    history.replaceState(null, "", location.href.split("#")[0]);
  }
  if (track) selectTrack(track);
  if (track && turn === undefined) document.getElementById(track).scrollIntoView();
  remember(!viewer.open);
  showAddress();
}

function leaveTurn() {
  const { track, turn } = currentPlace();
  if (viewer.open || turn === undefined) return;
  if (history.state.backCloses) history.back();
  else goTo({ track }, { replace: true });
}

function start() {
  const place = currentPlace();
  const opensOnTurn = place.turn !== undefined && !history.state;
  // The turn's strip goes under it in the history, so that Back stays in the report.
  if (opensOnTurn) history.replaceState(null, "", addressOf({ track: place.track }));
  followHistory();
  if (opensOnTurn) goTo(place);
}

stray.lastChild.addEventListener("click", () => (stray.hidden = true));
addEventListener("popstate", followHistory);
viewer.addEventListener("close", leaveTurn);
start();
