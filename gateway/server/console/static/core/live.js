// One stream of the gateway's events, shared by all that is on the page.

import { eventsOf, get, request } from "./api.js";

const GATHER_MS = 400;
const RETRY_MS = 2000;
const news = new EventTarget();
const underWay = new Map();

/** Calls `refresh` soon after events that pass `test`, and after a time when some may have been missed. */
export function watch(signal, test, refresh) {
  let timer;
  const run = () => {
    timer = null;
    if (!signal.aborted) refresh();
  };
  const hear = ({ detail }) => {
    if (!detail || test(detail)) timer ??= setTimeout(run, GATHER_MS);
  };
  news.addEventListener("news", hear, { signal });
}

/** Those that ask for the same share one call, unless an event may have made its answer old. */
export function sharedGet(path) {
  const key = path.join("/");
  if (!underWay.has(key))
    underWay.set(
      key,
      get(path).finally(() => underWay.delete(key)),
    );
  return underWay.get(key);
}

/** A browser allows a host six connections in all, so a hidden tab gives its own back. */
export function listen(signal, showConnection) {
  let visible;
  const adjust = () => {
    visible?.abort();
    if (document.hidden) return;
    visible = new AbortController();
    stayConnected(AbortSignal.any([signal, visible.signal]), showConnection);
  };
  document.addEventListener("visibilitychange", adjust, { signal });
  adjust();
}

async function stayConnected(signal, showConnection) {
  while (!signal.aborted) {
    try {
      const response = await request("GET", "api/events", { signal });
      showConnection(true);
      tell(null);
      for await (const event of eventsOf(response)) tell(event);
    } catch (error) {
      // A reload meets the same refusal, and that leads to the sign-in form.
      if (error.status === 401) tell(null);
    }
    if (signal.aborted) return;
    showConnection(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

function tell(event) {
  underWay.clear();
  news.dispatchEvent(new CustomEvent("news", { detail: event }));
}
