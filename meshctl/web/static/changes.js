// The buttons that change the mesh. What stops or moves a program is asked about first.

import { ask, reasonOf } from "./api.js";
import { $, h, show } from "./dom.js";

const SAID_MS = 6000;
const DEADLINE_MS = 60_000;

const field = (label, control) => h("label", {}, label, control);
const duration = (until) => field("For how long", h("input", { name: "duration", placeholder: `2h, or empty: ${until}` }));

// Each gives the question, what will happen, the button's word, and the fields.
const QUESTIONS = {
  pause: () => [
    "Pause the mesh?",
    "It starts no more moves by itself, not even off a busy member. Moves that you ask for go on.",
    "Pause",
    [duration("until resumed"), field("Reason", h("input", { name: "reason", maxlength: 500 }))],
  ],
  move: ({ instance, from }, targets) => [
    `Move ${instance}?`,
    `It is stopped on ${from} for a moment, and goes on with its state.`,
    "Move",
    field("To", h("select", { name: "member", required: true },
      targets.filter((name) => name !== from).map((name) => h("option", {}, name)))),
  ],
  drain: ({ member }) => [`Drain ${member}?`, "Every program leaves it, and none arrives until it is uncordoned.", "Drain"],
  busy: ({ member }) => [
    `Give ${member} to its owner?`,
    "It counts as busy, so its programs make way.",
    "Mark busy",
    duration("until handed back"),
  ],
};

let saidTimer;

function say(text, colour) {
  show($("#said"), h("p.banner", { class: colour }, text));
  clearTimeout(saidTimer);
  saidTimer = setTimeout(() => show($("#said")), SAID_MS);
}

async function send(change) {
  const request = { method: "POST", body: JSON.stringify(change), signal: AbortSignal.timeout(DEADLINE_MS) };
  say((await ask("change", {}, request)).said, "green");
}

function confirm(change, [question, effect, word, fields]) {
  const dialog = $("dialog");
  const trouble = h("p.trouble", { role: "alert" });
  const cancel = h("button", { type: "button" }, "Cancel");
  const submit = h("button.primary", {}, word);
  const buttons = h("div.buttons", {}, cancel, submit);
  const form = h("form", {}, h("h2", { id: "question" }, question), h("p", {}, effect), fields, trouble, buttons);
  cancel.onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      await send({ ...change, ...Object.fromEntries(new FormData(form)) });
      if (form.isConnected) dialog.close();
    } catch (error) {
      show(trouble, reasonOf(error));
      submit.disabled = false;
    }
  };
  dialog.replaceChildren(form);
  dialog.showModal();
}

// `data` is that of the button, and `targets` are the members that are up.
export function begin(data, targets) {
  const change = { action: data.action, member: data.member, instance: data.instance };
  if (data.action in QUESTIONS) confirm(change, QUESTIONS[data.action](data, targets));
  else send(change).catch((error) => say(reasonOf(error), "red"));
}
