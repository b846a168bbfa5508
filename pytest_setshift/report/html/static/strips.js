// A strip is one tab stop with a cursor, since it has no element per cell.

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
