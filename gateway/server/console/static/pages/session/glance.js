// The short answer to "what does the model get?": one sentence, and the window divided by origin.

import { h } from "../../core/dom.js";
import { count, number, share, short, sum } from "../../core/format.js";
import { region } from "../../parts/states.js";

const LABELS = {
  system: "System prompt and tools",
  standing: "Standing instructions",
  pack: "Memory pack",
  history: "Messages",
  gateway: "Added by the gateway",
};

export const swatch = (origin) => h("i.swatch", { "data-origin": origin });

/** A view's parts in the order sent. Tool definitions are no messages, so they count as what is left over. */
export function partsOf(view) {
  const parts = Object.entries(LABELS).map(([origin, label]) => {
    const messages = view.messages.filter((message) => message.origin === origin);
    const tools = origin === "system" ? view.tools : [];
    return { origin, label, messages, tools, tokens: sum(messages, (message) => message.tokens) };
  });
  const rest = parts.find((part) => part.origin === (view.tools.length ? "system" : "history"));
  rest.tokens = Math.max(rest.tokens + view.tokens - sum(parts, (part) => part.tokens), 0);
  return parts.filter((part) => part.messages.length || part.tools.length);
}

export function glance(session, signal) {
  const { node } = region(signal, {
    load: () => Promise.all([session.get("view"), session.get("packs")]),
    show: ([view, packs]) => (view.messages.length ? summary(view, packs) : h("p.muted", "Nothing yet.")),
    when: session.concerns,
  });
  return h("section.glance", h("h2", "What the model gets"), node);
}

function summary(view, packs) {
  const parts = partsOf(view);
  const segment = ({ origin, tokens }) =>
    h("i", { "data-origin": origin, style: { width: share(tokens, view.window) } });
  const line = ({ origin, label, tokens }) =>
    h("li", swatch(origin), label, h("span.figure", number(tokens)));
  const tick = h("b", { style: { left: share(view.trigger, view.window) } });
  return h(
    "div",
    h("p.headline", h("strong", number(view.tokens)), ` of ${number(view.window)} tokens`),
    h("p", sentence(parts, packs)),
    h("div.track.window", { "aria-hidden": "true" }, parts.map(segment), tick),
    h(
      "p.trigger",
      { style: { width: share(view.trigger, view.window) } },
      `compacts at ${short(view.trigger)}`,
    ),
    h("ul.legend", parts.map(line)),
  );
}

function sentence(parts, packs) {
  const kept = count(parts.find((part) => part.origin === "history")?.messages.length ?? 0, "message");
  if (!packs.length) return `The whole conversation: ${kept}, with nothing compacted.`;
  const pack = `Pack v${packs.at(-1).version}`;
  if (packs.every((each) => each.cause === "revision"))
    return `${pack}, then the whole conversation: ${kept}.`;
  return `${pack} in place of the earlier history, then the last ${kept}.`;
}
