// What pages do beyond HTML: copying, and the player. All but the player work without it.
"use strict";

const PLAYER = { fit: "width", terminalFontFamily: "var(--mono)" };
const KEPT_CHARACTERS = 500000;

async function copy({ target }) {
  const button = target.closest("[data-copy]");
  if (!button) return;
  await navigator.clipboard.writeText(button.previousElementSibling.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function offerCopying() {
  document.querySelectorAll("[data-copy]").forEach((button) => (button.hidden = !navigator.clipboard));
}

async function replaying(screen) {
  const answer = await fetch(screen.dataset.cast);
  if (!answer.ok || answer.redirected) throw new Error(`status ${answer.status}`);
  const [header, ...events] = (await answer.text()).trimEnd().split("\n").map((line) => JSON.parse(line));
  // Commands become markers, which keep their places when the player shortens the pauses.
  const buttons = [...document.querySelectorAll("[data-seek]")];
  const markers = buttons.map((button) => [Number(button.dataset.seek), "m", button.lastElementChild.textContent]);
  const data = [header, ...[...events.filter((event) => event[1] !== "m"), ...markers].sort((a, b) => a[0] - b[0])];
  const player = AsciinemaPlayer.create({ data }, screen, { ...PLAYER, idleTimeLimit: 2, controls: true });
  // It opens on the last screen. The player's own `poster` would leave the screen blank after a seek.
  await player.seek("100%");
  const mark = (index) => buttons.forEach((button, each) => (button.ariaCurrent = each === index ? "true" : null));
  player.addEventListener("marker", ({ index }) => mark(index));
  buttons.forEach((button, index) => {
    button.disabled = false;
    button.addEventListener("click", async () => {
      await player.seek({ marker: index });
      mark(index);
    });
  });
}

function watching(screen) {
  const url = screen.dataset.stream;
  if (window.AsciinemaPlayer) {
    AsciinemaPlayer.create({ driver: "eventsource", url, bufferTime: 0 }, screen, { ...PLAYER, autoPlay: true });
    return;
  }
  const source = new EventSource(url);
  source.addEventListener("done", () => source.close());
  source.addEventListener("message", ({ data }) => {
    const event = JSON.parse(data);
    const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 20;
    // A header begins the stream, and begins it again after a lost connection.
    const text = Array.isArray(event) ? screen.textContent + event[2] : "";
    screen.textContent = text.replace(/\x1b(\[[0-?]*[ -/]*[@-~]|[ -/]*[0-~])|[\0-\x08\x0b-\x1f]/g, "").slice(-KEPT_CHARACTERS);
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  });
}

offerCopying();
document.addEventListener("updated", offerCopying);
document.addEventListener("click", copy);
document.querySelectorAll("[data-stream]").forEach(watching);
document.querySelectorAll("[data-cast]").forEach((screen) =>
  replaying(screen).catch((error) => (screen.textContent = `The recording could not be loaded (${error.message}).`)),
);

// On a phone the links are in a row that scrolls.
const current = document.querySelector(".side [aria-current]");
if (current) current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 3;
