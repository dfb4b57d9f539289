// Requests to the server.

const TOKEN = "strait-token";

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

// The link that a terminal is given has the token after its #, which a browser sends to nobody.
const linked = new URLSearchParams(location.hash.slice(1)).get("token");
if (linked) {
  setToken(linked);
  history.replaceState(null, "", location.pathname);
}

/** @param {string} group @param {string} leaf */
export const groupPath = (group, leaf) => `groups/${encodeURIComponent(group)}/${leaf}`;

/**
 * Never throws. The status is 0 when no whole answer came.
 * @template T @param {string} path @param {object} [request] with one, it is a POST
 * @returns {Promise<Answer<T> & {status: number}>}
 */
export async function ask(path, request) {
  const isPost = Boolean(request);
  try {
    const headers = new Headers(isPost ? { "Content-Type": "application/json" } : {});
    if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
    const signal = AbortSignal.timeout(isPost ? 120_000 : 30_000);
    const options = { method: isPost ? "POST" : "GET", headers, signal, body: isPost ? JSON.stringify(request) : null };
    const response = await fetch(`api/${path}`, { ...options, cache: "no-store" });
    const { status } = response;
    if (response.ok) return { status, value: await response.json() };
    // A proxy's error page is not JSON.
    const body = await response.json().catch(() => null);
    return { status, fault: body?.error ?? { code: "", message: `The server answered HTTP ${status}.`, remedy: null } };
  } catch {
    return { status: 0, fault: { code: "", message: "The server did not answer.", remedy: null } };
  }
}
