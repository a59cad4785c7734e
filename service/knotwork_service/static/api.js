// Calls to the public API. A call is {path, query?, body?, method?}, and can be sent or written as curl.

import { byId } from "./dom.js";

const KEY = "knotwork-key";
let asking = null;

function address({ path, query = {} }) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(query);
  return url.href;
}

export async function send(call, signal) {
  const key = sessionStorage.getItem(KEY);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  let { body, method = body ? "POST" : "GET" } = call;
  if (body && !(body instanceof FormData)) {
    body = JSON.stringify(body);
    headers["Content-Type"] = "application/json";
  }
  const reply = await fetch(address(call), { method, headers, body, signal }).catch(() => {
    throw new Error("The server does not answer. Check that it is running.");
  });
  if (reply.status === 401) {
    if (key === sessionStorage.getItem(KEY)) await (asking ??= askForKey(key).finally(() => (asking = null)));
    return send(call, signal);
  }
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({ detail: `The server answered ${reply.status}.` }));
  throw Object.assign(new Error(problem.detail), { status: reply.status });
}

export const json = async (call, signal) => (await send(call, signal)).json();

function askForKey(refusedKey) {
  const dialog = byId("key");
  byId("key-error").textContent = refusedKey ? "The server refused that key." : "";
  dialog.returnValue = "";
  dialog.firstElementChild.reset();
  dialog.showModal();
  return new Promise((resolve, reject) => {
    dialog.onclose = () => {
      if (!dialog.returnValue) return reject(new Error("This needs the server's API key."));
      sessionStorage.setItem(KEY, dialog.querySelector("input").value);
      resolve();
    };
  });
}

/** For a POSIX shell. The key itself is never written. */
export function curl(call, file) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const parts = [`curl ${quoted(address(call))} -o ${file}`];
  if (sessionStorage.getItem(KEY)) parts.push('-H "Authorization: Bearer $KNOTWORK_API_KEY"');
  if (call.body) parts.push(`-H 'Content-Type: application/json'`, `-d ${quoted(JSON.stringify(call.body))}`);
  return parts.join(" \\\n  ");
}
