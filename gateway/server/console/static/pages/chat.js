// A chat in a session that the gateway holds. It is an ordinary client of /v1/chat/completions.

import { eventsOf, get, post, request } from "../core/api.js";
import { fill, h, onSubmit, sync } from "../core/dom.js";
import { go, link } from "../core/router.js";
import { action } from "../parts/feedback.js";
import { gauge } from "../parts/gauge.js";
import { blocksOf, messageRow, paired } from "../parts/messages.js";
import { empty, failure, region } from "../parts/states.js";

const DEFAULT_KEY = "console";
const NEAR_END_PX = 80;

export function chatPage({ signal, query, status }) {
  const chat = new Chat(query.key || DEFAULT_KEY, status, signal);
  return { title: "Chat", node: chat.node };
}

class Chat {
  constructor(key, status, signal) {
    Object.assign(this, {
      key,
      status,
      rows: h("div"),
      pending: h("div"),
      about: h("div.row"),
      problem: h("div"),
    });
    this.history = region(signal, {
      // The transcript gets a turn's messages one by one, and would repeat what is pending.
      load: async () => (this.sending && this.loaded ? this.loaded : (this.loaded = await this.load())),
      show: (loaded) => this.show(loaded),
      when: (event) => event.sessionKey === key,
    });
    this.log = h(
      "div.card.flush.log",
      { role: "log", "aria-label": "Conversation" },
      this.history.node,
      this.pending,
    );
    const header = h("header.spread", h("div.row", h("h1", "Chat"), keyForm(key)), this.about);
    this.node = h("div.chat", header, this.log, this.problem, this.composer());
    requestAnimationFrame(() => this.field.focus());
  }

  composer() {
    const onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.send();
    };
    const placeholder = "A message, or /status, /compact or /new";
    this.field = h("textarea", { rows: 2, "aria-label": "Message", placeholder, onkeydown });
    this.sendButton = h("button.primary", "Send");
    this.stopButton = action("Stop", () => this.stop(), "button", { hidden: true });
    return h(
      "form.row.grow",
      { onsubmit: onSubmit(() => this.send()) },
      this.field,
      this.sendButton,
      this.stopButton,
    );
  }

  async find() {
    const { sessions } = await get(["sessions"], { key: this.key });
    return sessions.find((each) => each.owner === this.status.caller);
  }

  async load() {
    const session = await this.find();
    const { entries = [] } = session ? await get(["sessions", session.id, "entries"]) : {};
    return { session, rows: paired(conversation(entries)) };
  }

  show({ session, rows }) {
    fill(
      this.about,
      session && [gauge(session), h("a", { href: link(["sessions", session.id]) }, "What the model gets")],
    );
    if (rows.length && rows.at(-1).id !== this.lastId) fill(this.pending);
    this.lastId = rows.at(-1)?.id;
    if (!rows.length)
      return empty("No messages yet", "The gateway keeps this conversation, and compacts it as it grows.");
    this.following(() => sync(this.rows, rows, (row) => messageRow(row, blocksOf(row, session.id))));
    return this.rows;
  }

  async send() {
    const text = this.field.value;
    if (this.sending || !text.trim()) return;
    const reply = h("p.text.writing");
    this.setSending(true);
    this.field.value = "";
    fill(this.problem);
    fill(
      this.pending,
      messageRow({ role: "user" }, h("p.text", text)),
      messageRow({ role: "assistant" }, reply),
    );
    this.log.scrollTop = this.log.scrollHeight;
    try {
      for await (const piece of answer(this.key, this.status.model, text))
        this.following(() => reply.append(piece));
    } catch (error) {
      fill(this.pending);
      if (!this.stopped) fill(this.problem, failure(error));
      this.field.value = [text, this.field.value].filter(Boolean).join("\n");
    }
    reply.classList.remove("writing");
    this.setSending(false);
    this.history.refresh();
  }

  async stop() {
    this.stopped = true;
    const session = await this.find();
    if (session) await post(["sessions", session.id, "abort"]);
    this.field.focus();
  }

  setSending(sending) {
    Object.assign(this, { sending, stopped: false });
    this.sendButton.hidden = sending;
    this.stopButton.hidden = !sending;
  }

  /** Keeps the end in sight through a change, unless the reader has scrolled away from it. */
  following(change) {
    const { log } = this;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX;
    change();
    if (atEnd) requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
  }
}

/** The messages that lead to the newest one in view. A turn that failed is not among them. */
function conversation(entries) {
  const messages = new Map(entries.filter((entry) => entry.role).map((entry) => [entry.id, entry]));
  const line = [];
  let each = entries.findLast((entry) => entry.role && entry.inView);
  for (; each; each = messages.get(each.parentId)) line.unshift(each);
  return line;
}

function keyForm(key) {
  const field = h("input", { value: key, required: true, maxlength: 512, spellcheck: "false" });
  const open = () => go(["chat"], { key: field.value.trim() });
  return h("form", { onsubmit: onSubmit(open), onchange: open }, h("label.row.muted", "Session", field));
}

/** The reply's text, piece by piece. The gateway bounds the wait, and leaving the page does not end the turn. */
async function* answer(key, model, content) {
  const response = await request("POST", "v1/chat/completions", {
    body: { model: model || "default", stream: true, messages: [{ role: "user", content }] },
    headers: { "x-session-key": encodeURIComponent(key) },
    signal: null,
  });
  for await (const { error, choices } of eventsOf(response)) {
    if (error) throw new Error(error.message);
    if (choices?.[0]?.delta?.content) yield choices[0].delta.content;
  }
}
