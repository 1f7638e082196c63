// Keeps an open page current. A page with `data-follow` is fetched again and patched in place; any other only keeps
// its count of waiting requests. Pages work without this.
"use strict";

(() => {
  const INTERVAL_MS = 800;
  const LONGEST_INTERVAL_MS = 8000;
  const TIMEOUT_MS = 10000;
  const INPUTS = "textarea, select, input:not([type=hidden])";
  // The answer to a form, which a fresh copy of the page does not have.
  const KEPT = "#problem, [data-keep]";
  const main = document.querySelector("main");
  const behind = document.querySelector("#behind");
  let pointer = null;
  let slack = { top: 0, bottom: 0 };

  function keyOf(node) {
    if (!(node instanceof Element)) return node.nodeName;
    const name = node.dataset.key ?? node.getAttribute("id") ?? node.getAttribute("name") ?? node.ariaLabel;
    return `${node.nodeName} ${name ?? node.classList[0] ?? ""}`;
  }

  function hasTyping(element) {
    return [...element.querySelectorAll("textarea, input[type=text]")].some((input) => input.value);
  }

  // A form that no longer applies stays, with its buttons off, if something is typed in it.
  function retire(node) {
    if (node instanceof Element && node.matches(KEPT)) return;
    if (!(node instanceof Element && hasTyping(node))) return node.remove();
    node.querySelectorAll("button").forEach((button) => (button.disabled = true));
    node.querySelectorAll("[data-overtaken]").forEach((note) => (note.hidden = false));
  }

  function patch(old, fresh) {
    if (!(old instanceof Element)) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    } else if (!old.matches(`${INPUTS}, [data-copy]`) && !old.isEqualNode(fresh)) {
      for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
        const value = fresh.getAttribute(name);
        if (name === "open" || value === old.getAttribute(name)) continue;
        if (value === null) old.removeAttribute(name);
        else old.setAttribute(name, value);
      }
      patchChildren(old, fresh);
    }
  }

  // No node that stays is moved, since moving one loses its focus, its selection and a click that has begun.
  function patchChildren(old, fresh) {
    const rest = [...old.childNodes];
    const keys = rest.map(keyOf);
    let next = 0;
    for (const node of [...fresh.childNodes]) {
      const key = keyOf(node);
      const found = node instanceof Element ? keys.indexOf(key, next) : keys[next] === key ? next : -1;
      if (found < 0) {
        old.insertBefore(node, rest[next] ?? null);
      } else {
        rest.slice(next, found).forEach(retire);
        patch(rest[found], node);
        next = found + 1;
      }
    }
    rest.slice(next).forEach(retire);
  }

  // What someone is about to press: what the pointer is on, or has the focus, or else a form's button that is in view.
  function anchors() {
    const hovered = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("a, button");
    const focused = document.activeElement.closest("a, button, textarea, input, select");
    return [hovered, focused, ...main.querySelectorAll("form button")].filter((element) => {
      if (!element || !main.contains(element)) return false;
      const { top, bottom } = element.getBoundingClientRect();
      return bottom > 0 && top < innerHeight;
    });
  }

  function setSlack(top, bottom) {
    slack = { top, bottom };
    main.style.marginTop = `${top}px`;
    main.style.marginBottom = `${bottom}px`;
  }

  // The page scrolls to keep the anchor where it was. Where it cannot scroll so far, it gets a margin.
  function steadily(change) {
    const before = anchors().map((element) => [element, element.getBoundingClientRect().top]);
    change();
    setSlack(0, 0);
    const [anchor, top] = before.find(([element]) => element.isConnected) ?? [];
    if (!anchor) return;
    const drift = () => anchor.getBoundingClientRect().top - top;
    if (Math.abs(drift()) < 1) return;
    scrollBy(0, drift());
    if (drift() <= -1) setSlack(-drift(), 0);
    // A short page must first fill the window.
    for (let tries = 0; drift() >= 1 && tries < 2; tries++) {
      const spare = Math.max(innerHeight - main.getBoundingClientRect().bottom - slack.bottom, 0);
      setSlack(0, slack.bottom + spare + drift());
      scrollBy(0, drift());
    }
  }

  function showCount(count) {
    document.querySelector("#waiting-count").textContent = count || "";
    document.title = (count ? `(${count}) ` : "") + document.title.replace(/^\(\d+\) /, "");
  }

  function show(text) {
    if (!main.dataset.follow) return showCount(Number(text));
    const page = new DOMParser().parseFromString(text, "text/html");
    showCount(Number(page.querySelector("#waiting-count").textContent));
    // The login may be another one by now.
    patch(document.querySelector(".account"), page.querySelector(".account"));
    steadily(() => patchChildren(main, page.querySelector("main")));
    document.dispatchEvent(new Event("updated"));
  }

  function warn(text, signIn = false) {
    behind.hidden = !text;
    if (behind.firstElementChild.textContent !== text) behind.firstElementChild.textContent = text;
    behind.lastElementChild.hidden = !signIn;
  }

  async function poll(interval) {
    try {
      const answer = await fetch(main.dataset.follow ?? "/waiting?poll=1", { signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (answer.status === 401) {
        showCount(0);
        warn("Your login has ended, so this page is no longer current.", true);
      } else if (answer.status >= 500) {
        throw new Error(answer.statusText);
      } else if (answer.ok) {
        show(await answer.text());
        warn("");
      } else {
        // Asking again would be refused again, and a refusal may be logged.
        return warn("This page can no longer be kept current. Load it again.");
      }
      interval = INTERVAL_MS;
    } catch {
      warn("The bastion does not answer, so this page may be out of date. Trying again.");
      interval = Math.min(interval * 2, LONGEST_INTERVAL_MS);
    }
    setTimeout(poll, interval, interval);
  }

  const track = (event) => (pointer = { x: event.clientX, y: event.clientY });
  document.addEventListener("pointermove", track);
  document.addEventListener("pointerdown", track);
  document.documentElement.addEventListener("pointerleave", () => (pointer = null));
  setTimeout(poll, INTERVAL_MS, INTERVAL_MS);
})();
