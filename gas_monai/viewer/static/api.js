localStorage.browser ??= crypto.getRandomValues(new Uint32Array(3)).join("-");

export const reader = () => (sessionStorage.reader ?? "").trim();

export const address = (path, query = {}) => `api/${path}?${new URLSearchParams(query)}`;

// For whatever shows generated pixels or records a reader's answer.
export const who = () => ({ reader: reader(), browser: localStorage.browser });

export async function request(path, { query, body, method = body ? "POST" : "GET", signal } = {}) {
  const options = { method, signal, body: body && JSON.stringify(body), headers: body && { "content-type": "application/json" } };
  const response = await fetch(address(path, query), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Nothing was saved; try again.");
  });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  return response;
}

export const json = async (path, options) => (await request(path, options)).json();

// Starts a background job and reports on it until it ends.
export async function follow(path, onState, signal, start = true) {
  for (let job = await json(path, { method: start ? "POST" : "GET", signal }); ; job = await json(path, { signal })) {
    onState(job);
    if (!["waiting", "running"].includes(job.state)) return job;
    await new Promise((resolve) => setTimeout(resolve, 300));
  }
}
