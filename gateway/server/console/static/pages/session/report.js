// What compaction has saved and cost, with each field's tokens before and after.

import { h } from "../../core/dom.js";
import { number, percent, share, short, sum } from "../../core/format.js";
import { empty, region } from "../../parts/states.js";
import { titleOf } from "./fields.js";
import { swatch } from "./glance.js";

export function reportTab(session, signal) {
  const when = (event) => session.concerns(event) && event.type !== "appended";
  return region(signal, { load: () => session.get("report"), show, when }).node;
}

function show(report) {
  const nothing = empty(
    "Nothing has been compacted",
    "After the first compaction, this compares the history with its pack.",
  );
  return h(
    "div.stack",
    figures(report),
    report.tokensBefore ? beforeAndAfter(report) : nothing,
    costs(report),
  );
}

function figures({ ratio, inputSaved, netSaved, cacheHitRate }) {
  const figure = (label, value) => h("div", h("dt", label), h("dd", value));
  return h(
    "dl.card.figures",
    figure("History to pack", ratio === null ? "–" : `${ratio.toFixed(1)} : 1`),
    figure("Input saved, estimated", short(inputSaved)),
    figure("Net of summaries", short(netSaved)),
    figure("Input read from cache", cacheHitRate === null ? "–" : percent(cacheHitRate)),
  );
}

const cells = (name, values) =>
  values.map((value) => h(`${name}.figure`, name === "td" ? number(value) : value));

function beforeAndAfter({ fields, packVersion, tokensBefore, tokensAfter }) {
  const most = Math.max(tokensBefore, tokensAfter);
  const bar = (origin, tokens) => h("i", { "data-origin": origin, style: { width: share(tokens, most) } });
  const row = (title, items, before, after) =>
    h(
      "tr",
      h("td", title),
      cells("td", [items, before, after]),
      h("td.wide.bars", bar("history", before), bar("pack", after)),
    );
  const used = fields.filter((each) => each.items || each.before);
  const table = h(
    "table",
    h(
      "thead",
      h(
        "tr",
        h("th", `Tokens in pack v${packVersion}`),
        cells("th", ["Items", [swatch("history"), " Before"], [swatch("pack"), " After"]]),
        h("th.wide"),
      ),
    ),
    h(
      "tbody",
      used.map((each) => row(titleOf(each.field), each.items, each.before, each.after)),
    ),
    h(
      "tfoot",
      row(
        "Whole pack",
        sum(fields, (each) => each.items),
        tokensBefore,
        tokensAfter,
      ),
    ),
  );
  return [
    h("div.card.flush", table),
    h("p.muted", "A message may feed several fields, so the rows do not add up to the whole."),
  ];
}

function costs({ turnUsage, summaryUsage, flushUsage }) {
  const usages = { Turns: turnUsage, Summaries: summaryUsage, "Memory flushes": flushUsage };
  const row = ([name, usage]) =>
    h("tr", h("td", name), cells("td", [usage.input, usage.cacheRead, usage.output]), h("td.wide.bars"));
  const head = h(
    "tr",
    h("th", "Tokens spent on"),
    cells("th", ["Input", "Of it cached", "Output"]),
    h("th.wide"),
  );
  return h("div.card.flush", h("table", h("thead", head), h("tbody", Object.entries(usages).map(row))));
}
