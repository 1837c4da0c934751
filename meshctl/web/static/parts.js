// Small pieces that several sections use.

import { h } from "./dom.js";

export const state = ({ text, colour }) => h("span.state", { class: colour }, text);

export const programHref = (program) => `#/program/${encodeURIComponent(program)}`;

export const programLink = ({ program, label }) => h("a", { href: programHref(program) }, label);

export const more = (count) => count > 0 && h("span.faint", {}, `and ${count.toLocaleString("en")} more`);

// For the server's own sentences, in which a command stands between backquotes.
export const sentence = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

export const empty = (...text) => h("p.empty", {}, text);

export function clock(seconds) {
  const time = new Date(seconds * 1000);
  const isToday = time.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${time.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  return day + time.toLocaleTimeString([], { hourCycle: "h23" });
}

// A button at either end stays enabled, or the keyboard would lose its place.
export function pager(name, { page, pages, text }) {
  const button = (label, to, isEnd) =>
    h("button", { type: "button", name, value: isEnd ? page : to, "aria-disabled": String(isEnd) }, label);
  return (
    pages > 1 &&
    h("nav.pager", { "aria-label": name.replace("_page", " pages") },
      h("span.faint", {}, text),
      button("Previous", page - 1, page === 0),
      button("Next", page + 1, page === pages - 1))
  );
}

// `data` tells changes.js what the button is about.
export function action(name, label, about, data = {}) {
  const attributes = Object.fromEntries(Object.entries(data).map(([key, value]) => [`data-${key}`, value]));
  const spoken = about && `${label}: ${about}`;
  return h("button", { type: "button", "data-action": name, "aria-label": spoken, ...attributes }, label);
}
