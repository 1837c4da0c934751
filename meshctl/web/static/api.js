// Calls to the server. Paths are relative, so each carries the token that is in the page's own address.

// The server speaks at least every two seconds, so this much silence means that it is away.
export const PATIENCE_MS = 10_000;

// The server answered, and said no.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function open(path, query, options) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, options);
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Refusal(response.status, isJson ? (await response.json()).error : await response.text());
}

export const ask = async (path, query, options) => (await open(path, query, options)).json();

export const reasonOf = (error) => (error instanceof Refusal ? error.message : "the server does not answer");

// Ends early when `signal` is aborted.
export function pause(ms, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) resolve();
    setTimeout(resolve, ms);
    signal.addEventListener("abort", resolve, { once: true });
  });
}
