localStorage.browser ??= crypto.getRandomValues(new Uint32Array(3)).join("-");
// A new tab starts with the last name given, and then keeps its own.
sessionStorage.reader ??= localStorage.reader ?? "";

export const reader = () => sessionStorage.reader;

export const address = (path, query = {}) => `api/${path}?${new URLSearchParams(query)}`;

// For whatever shows generated pixels or records a reader's answer.
export const who = () => ({ reader: reader(), browser: localStorage.browser });

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// No answer came, or only a proxy's. The request may have been carried out all the same.
export class Unanswered extends Error {
  message = "The server does not answer.";
}

const unanswered = (error) => Promise.reject(error.name === "AbortError" ? error : new Unanswered());

export async function request(path, { query, body, method = body ? "POST" : "GET", ...options } = {}) {
  const content = body && { body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  const response = await fetch(address(path, query), { method, ...content, ...options }).catch(unanswered);
  if (response.ok) return response;
  if (response.status > 500) throw new Unanswered();
  if (response.status === 401) location.reload(); // gives the page that asks for the new link
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The server failed (${response.status}).`), { status: response.status });
}

export const json = async (path, options) => (await request(path, options)).json().catch(unanswered);

// The server takes a repeated save for the same one, so an unanswered one is sent again. Leaving does not stop it.
export async function save(path, query, body) {
  for (const wait of [0, 500, 1500]) {
    await pause(wait);
    try {
      return await json(path, { query, body, signal: AbortSignal.timeout(15_000) });
    } catch (error) {
      if (error.status) throw error;
    }
  }
  throw new Error("The server did not confirm this. It may have been saved, and it is safe to try again.");
}

// Requests about one version of one slide, by the reader who opened it.
export function routesOf(slide, signal) {
  const [base, common] = [`slides/${slide.id}`, { v: slide.version, ...who() }];
  const bound = (send) => (path, { query, ...options } = {}) => send(`${base}/${path}`, { signal, query: { ...common, ...query }, ...options });
  return {
    address: (path, query) => address(`${base}/${path}`, { ...common, ...query }),
    request: bound(request),
    json: bound(json),
    save: (path, body) => save(`${base}/${path}`, common, body),
  };
}
