// The first-run page: each client's settings, and a watch for the first session.

import { address, get, request, token } from "../core/api.js";
import { fill, h, keepingState } from "../core/dom.js";
import { ago, short } from "../core/format.js";
import { link } from "../core/router.js";
import { action } from "../parts/feedback.js";
import { region } from "../parts/states.js";

export function connectPage({ signal, status }) {
  const url = new URL(".", location.href).href;
  const clients = region(signal, {
    load: async () => (await request("GET", address(["console", "clients"], { url }))).json(),
    show: chooser,
  });
  const arrival = region(signal, {
    load: () => get(["sessions"], { limit: 1 }),
    show: latest,
    when: () => true,
  });
  const model = `${status.model || "your provider"}, with a window of ${short(status.contextWindow)} tokens`;
  const node = h(
    "div.narrow.stack",
    h("header", h("h1", "Connect a client"), h("p.muted", `This gateway leads to ${model}.`)),
    arrival.node,
    h("h2", "For one run"),
    h("p.muted", "On the gateway's machine, in any folder. Your client's own settings stay as they are."),
    snippet("clawgate run claude"),
    snippet("clawgate run codex"),
    h("h2", "For good"),
    clients.node,
  );
  return { title: "Connect", node };
}

function chooser(recipes) {
  const node = h("div.stack");
  const secret = token() ? "the token that you signed in with" : "any text, as this gateway has no secret";
  const choose = (chosen) => {
    const choice = (recipe) => {
      const onclick = () => keepingState(node, () => choose(recipe));
      return h(
        "button",
        { onclick, "data-key": recipe.title, "aria-pressed": `${recipe === chosen}` },
        recipe.title,
      );
    };
    const [advice, ...commands] = chosen.advice.split("\n");
    const steps = [h("p.muted", advice), commands.map(snippet), snippet(chosen.settings)];
    return fill(node, h("div.segments", recipes.map(choice)), steps, h("p", `${chosen.token} ${secret}.`));
  };
  return choose(recipes[0]);
}

function snippet(text) {
  const code = h("pre", text);
  const copy = async () => {
    // There is no clipboard on plain HTTP, except from localhost.
    if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => "Copied.");
    getSelection().selectAllChildren(code);
    return "Selected. Copy it with your keyboard.";
  };
  return h("div.snippet", code, action("Copy", copy));
}

function latest({ sessions: [session] }) {
  if (!session) {
    const chat = h("a", { href: link(["chat"]) }, "try the chat");
    return h(
      "div.notice",
      h("p", h("span.pulse"), "Waiting for the first request. Set up a client, or ", chat, "."),
    );
  }
  const name = h("a", { href: link(["sessions", session.id]) }, session.key);
  return h("div.notice.good", h("p", "The latest request came from ", name, `, ${ago(session.updatedAt)}.`));
}
