// The notes, newest first.

import { h } from "./dom.js";
import { clock, empty, pager, state } from "./parts.js";

const note = ({ seq, time, kind, text }) =>
  h("li.note", { "data-key": seq }, h("time.faint", {}, clock(time)), h("span", {}, state(kind)), h("p", {}, text));

export function notes({ notes: { total, rows, paging } }) {
  if (!rows.length) return empty(total ? "no note matches" : "no notes yet");
  return [h("ol.panel.list", {}, rows.map(note)), pager("notes_page", paging)];
}

export const kinds = ({ notes }) => [
  h("option", { value: "" }, "Every kind"),
  notes.kinds.map((kind) => h("option", {}, kind)),
];
