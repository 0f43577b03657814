// The labels view's panel for training, and the state of the run that came of it.

import { counted, fill, h, toast } from "./dom.js";
import { get } from "./server.js";
import { address, on, SEARCH, server } from "./state.js";

const status = h(".status", { role: "status" });
const rows = h("p.quiet");
const command = h("pre.command");
/**
 * @type {string | null | undefined} Why training would refuse the labels. Undefined while that is
 * checked.
 */
let problem;
let drawn = "";

export const element = h(
  ".panel",
  h(".spread", h("h2", "Train on them"), h("button", { onclick: copy }, "Copy the command")),
  rows,
  command,
  status,
);

on("server", () => element.isConnected && showStatus());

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
export async function show({ train, commands }, signal) {
  fill(
    rows,
    `Run this in a terminal. It trains a new run on the file's ${counted(train, "train row")} alone, and this page takes it up by itself.`,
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
  const run = server.models.find(({ id }) => id === "retrained");
  if (server.training)
    return ["busy", "Training has begun. If you stopped it, run the command again."];
  if (problem === undefined) return ["busy", "Checking the labels…"];
  if (problem || server.run_problem) return ["warning", problem || server.run_problem];
  if (!run) return ["good", "The labels are ready for training."];
  if (server.run_is_behind)
    return [
      "warning",
      `The labels have changed since ${run.name} was trained. Run the command again.`,
    ];
  return ["trained", `${run.name} is trained and loaded. `];
}

function showStatus() {
  const [kind, text] = statusNow();
  if (drawn === text + address(SEARCH)) return;
  drawn = text + address(SEARCH);
  const again =
    kind === "trained" && h("a", { href: address(SEARCH, { model: null }) }, "Search with it");
  fill(status, h("span", text, again)).className = `status ${kind}`;
}
