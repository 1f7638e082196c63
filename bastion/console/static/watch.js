// Follows a live session: a terminal in the player, which also follows its size, and anything else as text.
"use strict";

{
  const MOST_CHARACTERS = 500000;
  const CONTROLS = /\x1b(\[[0-?]*[ -/]*[@-~]|[ -/]*[0-~])|[\0-\x08\x0b-\x1f]/g;
  const view = document.getElementById("watch");
  const url = view.dataset.watch;

  if (window.AsciinemaPlayer) {
    const options = { autoPlay: true, fit: "width", terminalFontFamily: "var(--mono)" };
    AsciinemaPlayer.create({ driver: "eventsource", url, bufferTime: 0 }, view, options);
  } else {
    const events = new EventSource(url);
    events.addEventListener("done", () => events.close());
    // The stream starts from the beginning each time that it is opened.
    events.addEventListener("open", () => view.replaceChildren());
    events.addEventListener("message", (message) => {
      const event = JSON.parse(message.data);
      if (event[1] !== "o") return;
      const following = view.scrollTop + view.clientHeight > view.scrollHeight - 20;
      view.textContent = (view.textContent + event[2].replace(CONTROLS, "")).slice(-MOST_CHARACTERS);
      if (following) view.scrollTop = view.scrollHeight;
    });
  }
}
