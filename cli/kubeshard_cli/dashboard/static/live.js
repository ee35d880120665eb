// Keeps a page up to date. The server renders everything. This fetches the page again and changes
// only what differs, so that the selection, the focus, open tracebacks and the scroll position stay.

const REFRESH_MS = 2500;
const PATIENCE_MS = 15000;
const STALE_AFTER_MS = 10000;
const TOAST_MS = 8000;
const MOST_HITS = 100;

const stale = document.getElementById("stale");
const live = document.getElementById("live");
const toast = document.getElementById("toast");
const inReadersZone = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});

let readAt = Date.now();
let outage = "";
let waitingSince = null;
let latestRequest = 0;
let toastTimer;

function localiseTimes(page) {
  for (const time of page.querySelectorAll("time")) {
    time.textContent = inReadersZone.format(new Date(time.dateTime));
    time.title = time.dateTime;
  }
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(node)) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, fresh);
}

// A child with an id is only ever patched into the one with the same id. So a button never changes
// its key while it has the focus.
function patchChildren(parent, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((each) => each.id));
  const byId = new Map();
  for (const child of [...parent.children].filter((each) => each.id)) {
    if (ids.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let at = parent.firstChild;
  for (const next of wanted) {
    const match = next.id ? byId.get(next.id) : !at?.id && at?.nodeName === next.nodeName && at;
    byId.delete(next.id);
    if (!match) {
      parent.insertBefore(next, at);
      continue;
    }
    // A node loses its selection and focus when it is moved, so those in its way are moved instead.
    if (isSelected(match) || match.contains(document.activeElement)) {
      while (at !== match) {
        at = at.nextSibling;
        parent.append(at.previousSibling);
      }
    }
    if (match === at) at = at.nextSibling;
    else parent.insertBefore(match, at);
    patch(match, next);
  }
  while (at) {
    const leftover = at;
    at = at.nextSibling;
    leftover.remove();
  }
}

async function load(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const message = page.getElementById("message")?.textContent;
  return { response, page, message: message ?? `The dashboard has answered ${response.status}.` };
}

async function refresh() {
  const request = ++latestRequest;
  waitingSince ??= Date.now();
  // A URL that holds a password cannot be fetched, and one made from the origin holds none.
  const path = document.body.dataset.source || location.pathname + location.search;
  const answer = await load(location.origin + path, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .catch(() => null);
  if (request !== latestRequest) return;
  waitingSince = null;
  if (!answer) {
    outage = "The dashboard does not answer.";
  } else if (answer.response.status >= 500 || !answer.page.getElementById("content")) {
    outage = answer.message;
  } else {
    outage = "";
    readAt = Date.now();
    localiseTimes(answer.page);
    if (!document.body.dataset.source) document.title = answer.page.title;
    for (const part of document.querySelectorAll("[data-live]")) {
      patch(part, answer.page.getElementById(part.id));
    }
  }
  showAge();
}

function showAge() {
  const isSlow = waitingSince !== null && Date.now() - waitingSince > STALE_AFTER_MS;
  const why = outage || (isSlow && "The dashboard is slow to answer.") || (!live.checked && "Live is off.");
  const hasFigures = document.querySelector("#foot time") !== null;
  stale.hidden = !(why && hasFigures);
  stale.classList.toggle("down", Boolean(outage || isSlow));
  document.body.classList.toggle("outdated", Boolean(outage || isSlow) && hasFigures);
  if (stale.hidden) return;
  const seconds = Math.round((Date.now() - readAt) / 1000);
  const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const [reason, note] = stale.children;
  if (reason.textContent !== why) reason.textContent = why;
  note.textContent = `What you see is ${age} old, from ${inReadersZone.format(readAt)}.`;
  if (outage && !document.title.startsWith("⚠")) document.title = `⚠ ${document.title}`;
}

async function press(form) {
  const body = new URLSearchParams(new FormData(form));
  const answer = await load(location.origin + form.getAttribute("action"), { method: "POST", body })
    .catch(() => null);
  toast.textContent = answer?.message ?? "The dashboard has not answered, so that may not have happened.";
  toast.classList.toggle("failed", !answer?.response.ok);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_MS);
  await refresh();
}

// One request searches only for a moment, so that a large fleet holds up neither Redis nor the page.
async function searchFurther() {
  const hits = document.querySelector("#hits tbody");
  let link;
  while ((link = document.querySelector("#further a")) && hits.rows.length < MOST_HITS) {
    const { response, page } = await load(location.origin + link.getAttribute("href"));
    if (!response.ok) return;
    const found = [...page.querySelector("#hits tbody").rows];
    hits.append(...found.filter((row) => !document.getElementById(row.id)));
    document.getElementById("further").replaceWith(page.getElementById("further"));
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (!form.dataset.confirm || confirm(form.dataset.confirm)) press(form);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input[type=search]")) {
    event.preventDefault();
    document.querySelector("input[type=search]").select();
  }
});

function refreshIfWanted() {
  if (live.checked && !document.hidden && waitingSince === null) refresh();
}

localiseTimes(document);
searchFurther();
live.addEventListener("change", refreshIfWanted);
document.addEventListener("visibilitychange", refreshIfWanted);
setInterval(refreshIfWanted, REFRESH_MS);
setInterval(showAge, 1000);
