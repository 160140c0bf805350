// How full a session's context is. The tick is where compaction starts.

import { h } from "../core/dom.js";
import { number, share, short } from "../core/format.js";

export function gauge({ contextTokens: used, trigger, window }) {
  if (!window) return h("span.muted", "No turns yet");
  const text = `${number(used)} of ${number(window)} tokens. Compaction starts at ${number(trigger)}.`;
  const meter = { role: "meter", "aria-label": "Context", "aria-valuemax": window, "aria-valuenow": used };
  return h(
    "span.gauge",
    { ...meter, "aria-valuetext": text, title: text },
    h(
      "span.track",
      h(used > trigger ? "i.over" : "i", { style: { width: share(used, window) } }),
      h("b", { style: { left: share(trigger, window) } }),
    ),
    h("span.figure", short(used), h("span.muted", ` / ${short(window)}`)),
  );
}
