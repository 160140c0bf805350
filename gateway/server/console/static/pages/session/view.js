// The view in full: all that the model is sent, in its order, each part marked with its origin.

import { fold, h, sync } from "../../core/dom.js";
import { count, number, sum } from "../../core/format.js";
import { blocksOf, messageRow, paired, textFold } from "../../parts/messages.js";
import { empty, region } from "../../parts/states.js";
import { partsOf, swatch } from "./glance.js";

const ROWS = 200;
const GIST_TOOLS = 8;

export function viewTab(session, signal) {
  const [opening, rows, caption] = [h("div"), h("div"), h("p.muted")];
  const node = h("div.stack", h("div.card.flush.view", opening, rows), caption);
  let [view, most] = [null, ROWS];
  const showEarlier = () => {
    most += ROWS;
    show(view);
  };
  const show = (latest) => {
    view = latest;
    if (!view.messages.length)
      return empty("The model has been sent nothing", "This session has no messages yet.");
    const parts = partsOf(view).filter(({ origin }) => !isTalk(origin));
    sync(opening, parts, section);
    const all = talk(view);
    const hidden = Math.max(all.length - most, 0);
    const shown = [...(hidden ? [{ hidden }] : []), ...all.slice(hidden)];
    sync(rows, shown, (row) => (row.hidden ? earlier(row.hidden, showEarlier) : viewRow(row, session)));
    caption.textContent = `Rebuilt from the transcript as of the newest message, for ${view.model} at the provider “${view.provider}”.`;
    return node;
  };
  return region(signal, { load: () => session.get("view"), show, when: session.concerns }).node;
}

const isTalk = (origin) => origin === "history" || origin === "gateway";

function talk(view) {
  const named = view.messages.map((message, at) => ({ ...message, id: message.entryId ?? `added ${at}` }));
  return paired(named.filter(({ origin }) => isTalk(origin)));
}

function section({ origin, label, tokens, messages, tools }) {
  const texts = messages.flatMap((message) => message.blocks.map((block) => block.text));
  const gist = origin === "pack" ? headings(texts.join("\n")) : tools.slice(0, GIST_TOOLS).join(", ");
  const summary = [
    swatch(origin),
    h("b", label),
    h("span.gist", gist || texts[0]?.slice(0, 240)),
    tokenCount(tokens),
  ];
  return fold("part", origin, summary, () =>
    h(
      "div",
      texts.map((text) => h("pre", text)),
      tools.length && h("p.muted", `${count(tools.length, "tool")}: ${tools.join(", ")}`),
    ),
  );
}

const headings = (pack) => [...pack.matchAll(/^## ([^,\n]+)/gm)].map((found) => found[1]).join(" · ");
const tokenCount = (tokens) => h("span.figure.muted", { title: count(tokens, "token") }, number(tokens));

function viewRow(row, session) {
  const tokens = sum(row.members, (member) => member.tokens);
  if (row.origin === "gateway") {
    const folds = row.blocks.map((block) => textFold("Added", block));
    return messageRow({ role: "gateway", aside: number(tokens) }, folds);
  }
  const title = `${count(tokens, "token")}. Show it in the transcript.`;
  const aside = h("a", { href: session.link("transcript", { entry: row.entryId }), title }, number(tokens));
  return messageRow({ role: row.role, aside }, blocksOf(row));
}

const earlier = (hidden, onclick) =>
  h(
    "p.divider",
    h(
      "button.link",
      { onclick, "data-key": "earlier" },
      `Show earlier steps (${number(hidden)} more in the view)`,
    ),
  );
