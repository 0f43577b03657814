// Requests to `dhd serve`.

export class Refusal extends Error {
  /** @param {string} message @param {number} status 0 if there was no answer */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : `${error}`);

/** @param {string} url @param {RequestInit} [options] */
export async function request(url, options) {
  const response = await fetch(url, options).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Refusal("The server does not answer. Is dhd serve still running?", 0);
  });
  if (response.ok) return response;
  const { status } = response;
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(error ?? `The server failed (${status}). Its terminal says why.`, status);
}

/** @param {string} path @param {URLSearchParams | string} search @param {AbortSignal} [signal] */
export async function get(path, search = "", signal) {
  return (await request(`${path}?${search}`, { signal })).json();
}

/** @param {object} body @returns {RequestInit} */
export function posting(body) {
  return {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
}

/** @param {string} path @param {object} body */
export const post = async (path, body = {}) => (await request(path, posting(body))).json();
