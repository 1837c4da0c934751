// The table of programs, or of one program's replicas.

import { h } from "./dom.js";
import { action, empty, pager, programLink, sentence, state } from "./parts.js";

function row(line, canMove) {
  const { label, instance, member } = line;
  return h("tr", { "data-key": label },
    h("th", { scope: "row" }, programLink(line)),
    h("td", {}, state(line.state)),
    h("td.where", {}, member),
    h("td.figure", {}, line.cpu),
    h("td.figure", {}, line.mem),
    h("td.remark", {}, line.remark),
    canMove && h("td.act", {}, instance && action("move", "Move", label, { instance, from: member })));
}

export function programs({ programs: { missing, total, rows, paging, targets }, hints, allow_changes }) {
  if (missing) return empty(missing);
  if (!rows.length) return empty(total ? "no program matches" : sentence(hints.programs));
  const canMove = allow_changes && Boolean(targets);
  const headings = [["Program"], ["State"], ["Member"], ["CPU", "figure"], ["Memory", "figure"], [""]];
  return [
    h("div.panel", {},
      h("table.programs", {},
        h("thead", {}, h("tr", {}, headings.map(([text, kind]) => h("th", { class: kind }, text)), canMove && h("th", {}))),
        h("tbody", {}, rows.map((line) => row(line, canMove))))),
    pager("programs_page", paging),
  ];
}
