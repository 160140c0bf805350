// Edits one memory file. It loses neither the user's text nor a change that someone made meanwhile.

import { call, get } from "../core/api.js";
import { fill, h, onSubmit } from "../core/dom.js";
import { action, attempt } from "../parts/feedback.js";
import { region } from "../parts/states.js";

const CONFLICT = 422;
const PLACEHOLDER = "Facts that every new session should know, in Markdown.";

/** Unsaved text by owner and file, each with the `base` that it was made from. It outlasts a change of page. */
const drafts = new Map();

addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

export function editor(signal, { owner, file, line, saved }) {
  const query = { owner, file };
  const sheet = new Sheet(query, saved);
  const show = (stored) => {
    if (!sheet.node.isConnected && line) requestAnimationFrame(() => sheet.select(Number(line)));
    sheet.offer(stored);
    return sheet.node;
  };
  const when = (event) => event.type === "finished" || event.types?.includes("memory_flush");
  const { node, refresh } = region(signal, { load: () => get(["memory", "file"], query), show, when });
  addEventListener("focus", refresh, { signal });
  return node;
}

/** A text area knows only "\n", and drops a lone "\r" too. */
const asTyped = (text) => text.replace(/\r\n?/g, "\n");

class Sheet {
  constructor(query, saved) {
    Object.assign(this, {
      query,
      saved,
      key: JSON.stringify(query),
      conflict: h("div"),
      state: h("span.muted"),
    });
    const save = () => attempt(this.button, () => this.save());
    const onkeydown = (event) => {
      if (event.key !== "s" || !(event.metaKey || event.ctrlKey)) return;
      event.preventDefault();
      save();
    };
    const oninput = () => this.track();
    this.field = h("textarea.sheet", {
      "aria-label": query.file,
      placeholder: PLACEHOLDER,
      spellcheck: "false",
      oninput,
      onkeydown,
    });
    this.button = h("button.primary", "Save");
    const bar = h("div.spread", h("h2", query.file), h("div.row", this.state, this.button));
    this.node = h("form.stack", { onsubmit: onSubmit(save) }, bar, this.conflict, this.field);
  }

  /** The stored file replaces what is shown only while there is no draft. */
  offer(stored) {
    const draft = drafts.get(this.key);
    this.hold(draft?.base ?? stored, draft?.text);
  }

  hold(base, text = asTyped(base.text)) {
    this.base = base;
    if (this.field.value !== text) this.field.value = text;
    this.track();
  }

  track() {
    const edited = this.field.value !== asTyped(this.base.text);
    if (edited) drafts.set(this.key, { base: this.base, text: this.field.value });
    else drafts.delete(this.key);
    this.state.textContent = edited ? "Unsaved changes" : "";
    this.button.disabled = !edited;
  }

  async save(base = this.base) {
    const text = this.field.value.replaceAll("\n", base.text.includes("\r\n") ? "\r\n" : "\n");
    try {
      const stored = await call("PUT", ["memory", "file"], {
        query: this.query,
        body: { text, version: base.version },
      });
      this.hold(stored, this.field.value);
    } catch (error) {
      if (error.status !== CONFLICT) throw error;
      return this.compare(await get(["memory", "file"], this.query));
    }
    fill(this.conflict);
    this.saved();
    return `Saved ${this.query.file}.`;
  }

  compare(theirs) {
    const known = new Set(asTyped(this.base.text).split("\n"));
    const lines = asTyped(theirs.text)
      .split("\n")
      .map((line) => [known.has(line) ? line : h("mark", line), "\n"]);
    const discard = () => {
      fill(this.conflict);
      this.hold(theirs);
    };
    const notice = h(
      "div.notice.warn.stack",
      { role: "alert" },
      h(
        "p",
        h("b", "Not saved: the file changed while you edited it. "),
        "This is what it holds now. Copy what you need into your text below.",
      ),
      h("pre", lines),
      h(
        "div.row",
        action("Replace it with my text", () => this.save(theirs)),
        action("Discard my text", discard),
      ),
    );
    fill(this.conflict, notice);
  }

  select(line) {
    const lines = this.field.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((length, each) => length + each.length + 1, 0);
    this.field.setSelectionRange(start, start);
    this.field.focus();
    this.field.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  }
}
