// The labels view's panel for training, and the state of the run that came of it.

import { counted, fill, h, toast } from "./dom.js";
import { allSaved } from "./saves.js";
import { get, messageOf, post } from "./server.js";
import { address, on, poll, SEARCH, server } from "./state.js";

const status = h(".status", { role: "status" });
const material = h("p.quiet");
const warnings = h(".quiet");
const command = h("pre.command");
const progress = h("progress", { hidden: true, "aria-label": "Training" });
const train = h("button.primary.once", { onclick: () => ask("page/training") }, "Train");
const cancel = h("button", { hidden: true, onclick: () => ask("page/training/cancel") }, "Cancel");
/** @type {string | null | undefined} Why training would be refused, once that is known. */
let problem;
let drawn = "";

export const element = h(
  ".panel",
  h(".spread", h("h2", "Train on them"), train, cancel),
  material,
  progress,
  status,
  warnings,
  h(
    "details",
    h("summary.quiet", "Or in a terminal, with other settings"),
    command,
    h("button", { onclick: copy }, "Copy the command"),
  ),
);

on("server", () => element.isConnected && showStatus());

/** @param {string} path */
async function ask(path) {
  await allSaved();
  await post(path).catch((error) => toast(messageOf(error), { isError: true }));
  await poll();
}

async function copy() {
  getSelection()?.selectAllChildren(command);
  // Only localhost and HTTPS may write to the clipboard.
  const copied = await navigator.clipboard?.writeText(command.textContent).then(
    () => true,
    () => false,
  );
  toast(copied ? "Copied." : "Press Ctrl+C to copy it.");
}

/** @param {Listing} listing @param {AbortSignal} signal */
export async function show({ train: rows, marks, commands }, signal) {
  const withMarks = marks > 0 && server.timeline && ` and ${counted(marks, "mark")}`;
  fill(
    material,
    `A new run learns from ${counted(rows, "train row")}`,
    withMarks,
    ". Searches then use it.",
    marks > 0 &&
      !server.timeline &&
      " Marks train only in a timeline, so accept the right hits as labels.",
  );
  const text = commands.join(" &&\n");
  if (command.textContent !== text)
    fill(
      command,
      text.split(/(\s)/).map((word) => (word.trim() ? h("span", word) : word)),
    );
  problem = undefined;
  showStatus();
  ({ problem } = await get("page/training", "", signal));
  showStatus();
}

/** @returns {[kind: string, text: string]} */
function statusNow() {
  const { job, training, run_problem: runProblem, run_is_behind: isBehind } = server;
  const run = server.models.find(({ id }) => id === "retrained");
  if (job?.state === "running") return ["busy", job.line];
  if (problem === undefined) return ["busy", "Checking the labels…"];
  if (problem || runProblem) return ["warning", problem || runProblem];
  if (!run || isBehind || training) {
    if (job?.state === "failed") return ["warning", `Training failed. ${job.line}`];
    if (job?.state === "cancelled") return ["warning", "Training was cancelled."];
  }
  if (training)
    return ["busy", "Training has begun elsewhere, or was stopped. If so, train again."];
  if (!run) return ["good", "The labels are ready for training."];
  if (isBehind)
    return ["warning", `The labels or marks have changed since ${run.name} was trained.`];
  return ["trained", `${run.name} is trained and loaded. `];
}

function showStatus() {
  const isRunning = server.job?.state === "running";
  [train.hidden, cancel.hidden, progress.hidden] = [isRunning, !isRunning, !isRunning];
  train.disabled = Boolean(problem);
  if (server.job?.share == null) progress.removeAttribute("value");
  else progress.value = server.job.share;
  fill(
    warnings,
    server.job?.warnings.map((text) => h("p", text)),
  );
  const [kind, text] = statusNow();
  const href = address(SEARCH, { model: null });
  if (drawn === text + href) return;
  drawn = text + href;
  const again = kind === "trained" && h("a", { href }, "Search with it");
  fill(status, h("span", text, again)).className = `status ${kind}`;
}
