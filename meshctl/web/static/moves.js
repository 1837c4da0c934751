// The moves in flight, the candidates and the budget.

import { h } from "./dom.js";
import { more, programLink, state } from "./parts.js";

function item(kind, each, tags, ...rest) {
  return h("li", { class: kind, "data-key": `${kind} ${each.label} ${each.from}` },
    h("div.line", {}, programLink(each), h("span", {}, `${each.from} → ${each.to}`), h("span.end", {}, tags)),
    rest,
    each.why && h("p.faint.small", {}, each.why));
}

function move(each) {
  const progress = h("progress", { value: each.share, "aria-label": `Move of ${each.label}` });
  return item("moving", each, state({ text: each.phase, colour: "cyan" }), progress);
}

function candidate(each) {
  const tags = each.timers.length ? each.timers : [`waits for ${each.waits_for}`];
  return item("candidate", each, tags.map((text) => state({ text, colour: "yellow" })));
}

export function moves({ moves: view }) {
  const remark = (text) => text && h("li.faint", {}, text);
  return h("ul.panel.list", {},
    view.moves.length ? view.moves.map(move) : remark("nothing is moving"),
    remark(more(view.more_moves)),
    view.candidates.map(candidate),
    remark(view.no_candidates || more(view.more_candidates)),
    h("li.faint.small", { "data-key": "budget" }, view.budget));
}
