// The address says which tab or turn is open, so that it can be copied, and Back undoes a step.
// A place has a track and may have a replicate, a turn and a call, which count from 0 here.

const ADDRESS = /^#(s\d+-\d+)(?:\/replicate-(\d+)\/turn-(\d+)(?:\/call-(\d+))?)?$/;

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
  if (conversation.turns[turn]) showTurn(conversation, turn, call);
  else goTo({ track }, { replace: true });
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

addEventListener("popstate", followHistory);
viewer.addEventListener("close", leaveTurn);
start();
