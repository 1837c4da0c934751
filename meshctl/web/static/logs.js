// Following a program's output.

import { PATIENCE_MS, open, pause, reasonOf } from "./api.js";
import { $, h, show } from "./dom.js";

const MOST_LINES = 1000;
const LONGEST_LINE = 4000;
const RETRY_MS = 3000;

// Replicas write at the same time, so each source has its own unfinished line.
function append(box, unfinished, { source, text, remark }) {
  if (remark) return box.append(h("p.faint", {}, remark));
  for (const part of (text.match(/[^\n]*\n|[^\n]+/g) ?? []).slice(-MOST_LINES)) {
    let line = unfinished.get(source);
    if (!line?.isConnected || line.length > LONGEST_LINE) {
      line = new Text();
      box.append(h("div", {}, h("span.faint", {}, source), h("span", {}, line)));
    }
    line.appendData(part.replace("\n", ""));
    unfinished.set(source, part.endsWith("\n") ? null : line);
  }
}

async function* messages(program, signal) {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), PATIENCE_MS);
  let timer = watch();
  const response = await open("logs", { program }, { signal: AbortSignal.any([signal, silence.signal]) });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    clearTimeout(timer);
    timer = watch();
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

// Returns why it ended, and whether that is final. Each connection begins with the last lines again.
async function followOnce(program, signal) {
  const box = $("#logs .content");
  let unfinished;
  for await (const { pieces, ending } of messages(program, signal)) {
    if (signal.aborted) break;
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    if (pieces.length && !unfinished) {
      box.replaceChildren();
      unfinished = new Map();
    }
    for (const piece of pieces) append(box, unfinished, piece);
    while (box.childElementCount > MOST_LINES) box.firstChild.remove();
    if (isAtEnd) box.scrollTop = box.scrollHeight;
    if (ending) return ending;
    show($("#logs .tally"), box.firstChild ? "following" : "no output yet");
  }
  return { why: reasonOf(null) };
}

export async function followLogs(program, signal) {
  while (!signal.aborted) {
    const { why, final } = await followOnce(program, signal).catch((error) => ({ why: reasonOf(error) }));
    if (signal.aborted) return;
    show($("#logs .tally"), final ? why : `${why}; trying again`);
    if (final) return;
    await pause(RETRY_MS, signal);
  }
}
