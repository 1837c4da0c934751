// Puts one answer of the server on the page, or says that there is none.

import { Refusal } from "./api.js";
import { $, h, show } from "./dom.js";
import { members } from "./members.js";
import { moves } from "./moves.js";
import { kinds, notes } from "./notes.js";
import { action, clock, sentence, state } from "./parts.js";
import { programs } from "./programs.js";

const banner = (colour, ...text) => h("p.banner", { class: colour }, text);

function heading({ mesh, leader, pause, allow_changes }) {
  const button = pause ? action("resume", "Resume") : action("pause", "Pause");
  return [
    h("div.line", {}, h("span", {}, `mesh ${mesh}`), state(leader)),
    h("span.end", {}, allow_changes ? button : h("span.faint", {}, "read-only")),
  ];
}

function showAway(what, ...rest) {
  show($("#away"), what && banner("red", h("strong", {}, what), " ", rest));
  $("main").classList.toggle("stale", Boolean(what));
}

export function showPage(view, program) {
  const since = view.unreachable && `The store is unreachable since ${clock(view.time)}.`;
  showAway(since, "Still trying; this is how the mesh was then. ", h("span.small", {}, view.unreachable));
  document.title = `${program || view.mesh} · meshctl`;
  show($("#heading"), heading(view));
  show($("#banners"),
    view.pause && banner("yellow", view.pause),
    view.warnings.map((text) => banner("yellow", `warning: ${text}`)));
  show($("#title"), program ? [h("a", { href: "#/" }, "Mesh"), " / ", program] : `Mesh ${view.mesh}`);
  $("main").classList.toggle("of-program", Boolean(program));
  if (view.members) {
    show($("#members .tally"), view.members.tally);
    show($("#members .content"), members(view));
  }
  show($("#programs-title"), program ? "Instances" : "Programs");
  show($("#programs .tally"), view.programs.tally);
  show($("#programs .content"), programs(view));
  show($("#moves .content"), moves(view));
  show($("#notes select"), kinds(view));
  show($("#notes .content"), notes(view));
  show($("footer"), `mesh ${view.mesh} in ${view.store}, as of ${clock(view.time)}`);
  $("main").hidden = false;
}

export function showFailure(error) {
  if (error instanceof Refusal && error.status < 500) showAway("The server refuses this page:", sentence(error.message));
  else showAway("The server is away.", sentence("Still trying; is `meshctl web` running? What is shown may be old."));
}
