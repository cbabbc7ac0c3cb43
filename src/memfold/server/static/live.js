// Keeping a page up to date without a reload.

const PAUSE_MS = 3000;
/** The pause is at least this many times as long as the last round took, so a large scope is asked less often. */
const REST = 10;
const LONGEST_PAUSE_MS = 15_000;

const banner = document.querySelector("#stale");
const updates = new Map();

/**
 * Calls `update`, which may be async, every few seconds for as long as `node` is in the page.
 * If it throws, the page stays as it is, under a line that says why it is not up to date.
 */
export function live(node, update) {
  updates.set(node, { update, seen: false });
  return node;
}

/** Runs every update now, as after a change that was made from the page. */
export async function refresh() {
  const running = [];
  for (const [node, entry] of updates) {
    if (node.isConnected) {
      entry.seen = true;
      running.push(Promise.resolve().then(entry.update).catch((error) => node.isConnected && Promise.reject(error)));
    } else if (entry.seen || !document.querySelector("[aria-busy=true]")) updates.delete(node); // Not just being built.
  }
  const failed = (await Promise.allSettled(running)).find((each) => each.reason)?.reason;
  banner.hidden = !failed || failed.status === 401;
  banner.textContent = failed ? `This page is not up to date: ${failed.message}` : "";
}

async function round() {
  const started = performance.now();
  if (!document.hidden) await refresh();
  setTimeout(round, Math.min(Math.max(PAUSE_MS, REST * (performance.now() - started)), LONGEST_PAUSE_MS));
}

setTimeout(round, PAUSE_MS);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", () => (banner.hidden = true));
