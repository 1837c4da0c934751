// Keeps the page up to date: asks for what the viewer looks at, and asks again as soon as it has the answer.

import { PATIENCE_MS, ask, pause } from "./api.js";
import { begin } from "./changes.js";
import { $, show } from "./dom.js";
import { explain } from "./explain.js";
import { followLogs } from "./logs.js";
import { showFailure, showPage } from "./page.js";

const RETRY_MS = 1000;

let query = {};
let latest;
let polling = new AbortController();
let details = null; // ends the logs and the explanation of the program that is shown
let explained = null; // where its replicas were when it was last explained

async function poll(signal, onFirst) {
  for (let after = 0; !signal.aborted; ) {
    try {
      const deadline = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
      latest = await ask("page", { ...query, after }, { signal: deadline });
    } catch (error) {
      if (!signal.aborted) showFailure(error);
      await pause(RETRY_MS, signal);
      continue;
    }
    if (signal.aborted) return;
    showPage(latest, query.program);
    keepDetails(Boolean(query.program) && !latest.programs.missing && !latest.programs.is_array);
    if (!after) onFirst?.();
    after = latest.number;
  }
}

function keepDetails(wanted) {
  $("#explain").hidden = $("#logs").hidden = !wanted;
  if (!wanted) {
    details?.abort();
    details = explained = null;
    for (const part of document.querySelectorAll(":is(#explain, #logs) :is(.content, .tally)")) show(part);
    return;
  }
  if (!details) followLogs(query.program, (details = new AbortController()).signal);
  const places = latest.programs.rows.map((row) => row.member).join();
  if (places !== explained) explain(query.program, details.signal);
  explained = places;
}

// A tab in the background asks for nothing, as a browser has only six connections to a server for all its tabs.
function lookAgain(onFirst) {
  polling.abort();
  polling = new AbortController();
  if (document.hidden) keepDetails(false);
  else poll(polling.signal, onFirst);
}

function programInAddress() {
  const name = location.hash.match(/^#\/program\/(.+)/)?.[1] ?? "";
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

function followAddress(event) {
  $("[name=notes]").value = $("[name=kind]").value = "";
  const controls = [...document.querySelectorAll(".controls [name]")].map(({ name, value }) => [name, value]);
  query = { ...Object.fromEntries(controls), program: programInAddress() };
  keepDetails(false);
  lookAgain(() => {
    if (!event) return;
    scrollTo(0, 0);
    $("#title").focus({ preventScroll: true });
  });
}

function jumpTo(heading) {
  heading.focus();
  heading.scrollIntoView();
}

function choose({ name, value, dataset }) {
  query[name] = value;
  delete query[dataset.resets];
  lookAgain();
}

$("main").addEventListener("input", ({ target }) => choose(target));
document.addEventListener("click", ({ target }) => {
  if (target.matches(".pager button")) choose(target);
  else if (target.matches("[data-action]")) begin(target.dataset, latest.programs.targets);
  else if (target.matches("#jumps button")) jumpTo($(`#${target.value}-title`));
  else if (target.matches("#explain button")) explain(query.program, details.signal);
});
document.addEventListener("visibilitychange", () => lookAgain());
addEventListener("hashchange", followAddress);
followAddress();
