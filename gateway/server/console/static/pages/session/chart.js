// Input tokens for each turn, with what was cached, the trigger and the cuts.

import { fill, h, svg } from "../../core/dom.js";
import { number, percent, share, short } from "../../core/format.js";
import { region } from "../../parts/states.js";

const HEADROOM = 1.08;
const KEYS = { input: "Not cached", cached: "Cached", trigger: "Trigger", cut: "Cut" };

export function chart(session, signal) {
  const draw = plot((turn) => {
    location.hash = session.link("transcript", { at: turn.index });
  });
  const { node } = region(signal, {
    load: () => session.get("turns"),
    show: (turns) => (turns.length ? draw(turns) : h("p.muted", "The chart begins with the first reply.")),
    when: session.concerns,
  });
  const key = h(
    "ul.key",
    Object.entries(KEYS).map(([name, label]) => h("li", h(`i.${name}`), label)),
  );
  return h("section.chart", h("header.spread", h("h2", "Tokens per turn"), key), node);
}

/** The plot outlives its data, so that a new turn takes neither the focus nor the cursor. */
function plot(open) {
  let [turns, chosen] = [[], null];
  const [picture, cursor, readout] = [h("div.picture"), h("i.cursor"), h("p.readout")];
  const current = () => chosen ?? turns.length - 1;
  const choose = (at) => {
    chosen = at === null ? null : Math.min(Math.max(at, 0), turns.length - 1);
    cursor.hidden = chosen === null;
    cursor.style.left = share(current() + 0.5, turns.length);
    fill(readout, describe(turns[current()], current()));
    Object.assign(area, {
      ariaValueNow: current() + 1,
      ariaValueMax: turns.length,
      ariaValueText: readout.textContent,
    });
  };
  const point = ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * turns.length));
  };
  const onkeydown = (event) => {
    const to = { ArrowLeft: current() - 1, ArrowRight: current() + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter") open(turns[current()]);
    if (to === undefined) return;
    event.preventDefault();
    choose(to);
  };
  const area = h(
    "div.plot",
    { role: "slider", tabindex: 0, "aria-label": "Turn", "aria-valuemin": 1, onkeydown },
    picture,
    cursor,
  );
  area.addEventListener("pointermove", point);
  area.addEventListener("pointerdown", point);
  area.addEventListener("pointerleave", () => choose(null));
  area.addEventListener("click", (event) => {
    point(event);
    open(turns[current()]);
  });
  const node = h("div", area, readout);
  return (latest) => {
    turns = latest;
    fill(picture, drawing(turns));
    choose(chosen);
    return node;
  };
}

function describe(turn, at) {
  const cached = `${percent(turn.cached / (turn.input || 1))} cached`;
  const figures = [
    `${number(turn.input)} in`,
    cached,
    `${number(turn.output)} out`,
    turn.cut && "after a cut",
  ];
  return [h("b", `Turn ${number(at + 1)}`), ` ${figures.filter(Boolean).join(" · ")}`];
}

/** One unit across is a turn and one unit up is a token, so the paths need no scaling. */
function drawing(turns) {
  const top = HEADROOM * turns.reduce((most, turn) => Math.max(most, turn.input, turn.trigger), 1);
  const steps = (name) => turns.map((turn) => `V${-turn[name]}h1`).join("");
  const line = (name) => `M0 ${-turns[0][name]}${steps(name)}`;
  const cuts = turns.map((turn, at) => (turn.cut ? `M${at} 0V${-top}` : "")).join("");
  const box = {
    viewBox: `0 ${-top} ${turns.length} ${top}`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  return [
    ticks(top).map((value) =>
      h("span.tick", { style: { bottom: share(value, top) } }, h("span", short(value))),
    ),
    svg(
      "svg",
      box,
      svg("path.input", { d: `M0 0${steps("input")}V0z` }),
      svg("path.cached", { d: `M0 0${steps("cached")}V0z` }),
      svg("path.outline", { d: line("input") }),
      svg("path.trigger", { d: line("trigger") }),
      svg("path.cut", { d: cuts }),
    ),
  ];
}

/** Round values from 0 up, five at most. */
function ticks(top) {
  const power = 10 ** Math.floor(Math.log10(top / 5));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => top / each < 5) ?? top;
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, at) => at * step);
}
