// Each member's score for a program. It reads the whole mesh, so it is not asked for at each update.

import { Refusal, ask, pause, reasonOf } from "./api.js";
import { $, h, show } from "./dom.js";
import { clock, more } from "./parts.js";

const RETRY_MS = 3000;

let asking = new AbortController();

function scores({ lines, headings, rows, more: count }) {
  const kind = (at) => (at === headings.length - 1 ? "remark" : at ? "figure" : null);
  const cells = (tag, texts) => h("tr", {}, texts.map((text, at) => h(tag, { class: kind(at) }, text)));
  return [
    lines.map((line) => h("p", {}, line)),
    h("div.scrolls", { tabindex: 0, role: "region", "aria-label": "Scores" },
      h("table", {}, h("thead", {}, cells("th", headings)), h("tbody", {}, rows.map((row) => cells("td", row))))),
    count > 0 && h("p", {}, more(count)),
  ];
}

// A later call takes the place of an earlier one. An outage is waited out, and a refusal is final.
export async function explain(program, whileShown) {
  asking.abort();
  asking = new AbortController();
  const signal = AbortSignal.any([whileShown, asking.signal]);
  show($("#explain .tally"), "working it out…");
  for (let isFinal = false; !isFinal; ) {
    const answer = await ask("explain", { program }, { signal }).catch((error) => error);
    if (signal.aborted) return;
    const failed = answer instanceof Error;
    show($("#explain .tally"), `as of ${clock(Date.now() / 1000)}`);
    show($("#explain .content"), failed ? h("p", {}, reasonOf(answer)) : scores(answer));
    isFinal = !failed || (answer instanceof Refusal && answer.status < 500);
    if (!isFinal) await pause(RETRY_MS, signal);
  }
}
