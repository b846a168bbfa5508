// One strip of a section shows at a time.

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
