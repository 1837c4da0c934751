// The members' cards.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { action, empty, more, pager, programHref, sentence, state } from "./parts.js";

const key = (kind, text) => h("span.key", { class: kind }, text);

function guest({ program, label, state, colour }) {
  const text = state === "running" ? label : `${label} (${state})`;
  return h("a.chip", { "data-key": label, class: colour, href: programHref(program) }, text);
}

function buttons({ name, busy, cordoned }) {
  const button = (what, label) => action(what, label, name, { member: name });
  return h("div.buttons", { "data-key": "buttons" },
    busy ? button("auto", "Owner auto") : button("busy", "Owner busy"),
    cordoned ? button("uncordon", "Uncordon") : button("drain", "Drain"));
}

function card(member, span, allowChanges) {
  const { name, load, guests } = member;
  return h("article.panel.member", { "data-key": name, "aria-label": name },
    h("div.line", {}, h("h3", {}, name), member.states.map(state), h("span.faint.small.end", {}, member.size)),
    chart(member, span),
    h("div.line.small", {},
      h("span.faint", {}, `last ${span}`),
      h("span.end", {}, load ? [key("owner", `owner ${load[0]}%`), key("mesh", `mesh ${load[1]}%`)] : "no load known")),
    h("div.chips", {}, guests.length ? guests.map(guest) : h("span.faint", {}, "no programs"), more(member.more)),
    member.remark && h("p.faint.small", {}, member.remark),
    allowChanges && buttons(member));
}

export function members({ members: { total, cards, span, paging }, hints, allow_changes }) {
  if (!cards.length) return empty(total ? "no member matches" : sentence(hints.members));
  return [
    h("div.cards", {}, cards.map((member) => card(member, span, allow_changes))),
    h("div.line.under", {},
      h("span.small.faint", {}, key("busy", "busy"), key("arrived", "a program arrived"), key("left", "a program left")),
      pager("members_page", paging)),
  ];
}
