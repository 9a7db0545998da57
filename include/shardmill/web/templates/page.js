// The window of Airflow's UI, if this page is in its frame.
const host = window.frameElement?.ownerDocument.defaultView;

function followTheme() {
  const root = host.document.documentElement;
  const follow = () => {
    document.documentElement.style.colorScheme = root.classList.contains("dark") ? "dark" : "light";
  };
  new MutationObserver(follow).observe(root, { attributeFilter: ["class"] });
  follow();
}

// Airflow moves its frame to the path after the view's name, but does nothing if there is none.
function followMenu() {
  const { root, view } = document.body.dataset;
  const timer = setInterval(() => {
    const bare = host.location.pathname.replace(/\/$/, "") === new URL(view, location).pathname;
    if (bare && document.readyState === "complete" && location.pathname !== root) {
      clearInterval(timer);
      location.replace(root);
    }
  }, 200);
}

// Steps go into Airflow's history. The frame's own is lost when Airflow is reloaded, and Back with it.
function visitInAirflow(address) {
  const state = { ...host.history.state, idx: (host.history.state?.idx ?? 0) + 1, key: String(Date.now()) };
  host.history.pushState(state, "", document.body.dataset.view + address.pathname + address.search + address.hash);
  host.dispatchEvent(new host.PopStateEvent("popstate", { state }));
}

const LOGGED_OUT = "You are logged out, or may not see this any more. Reload the page to log in.";
const NO_ANSWER = "Not up to date: the server does not answer. Trying again.";

// Gives a page's body, or else what to tell the visitor.
async function fetched(address) {
  try {
    const reply = await fetch(address);
    if ([401, 403].includes(reply.status)) return { trouble: LOGGED_OUT };
    const { body } = new DOMParser().parseFromString(await reply.text(), "text/html");
    const reason = body.querySelector(".notice.bad")?.textContent;
    return reply.ok ? { body } : { trouble: reason ? `Not up to date: ${reason}` : NO_ANSWER };
  } catch {
    return { trouble: NO_ANSWER };
  }
}

// Changes only what differs. A node that stays keeps its scroll, its focus and its typed text.
function update(parent, nodes) {
  const keyOf = (node) => node.id || node.dataset?.name;
  const keys = new Set(nodes.map(keyOf));
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter(keyOf).map((node) => [keyOf(node), node]));
  for (const [key, node] of keyed) if (!keys.has(key)) node.remove();
  let next = parent.firstChild;
  const removeUpTo = (stop) => {
    while (next && next !== stop) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const fresh of nodes) {
    const match = keyOf(fresh) ? keyed.get(keyOf(fresh)) : next && !keyOf(next) && next;
    keyed.delete(keyOf(fresh));
    if (match?.isConnected && match.nodeName === fresh.nodeName) {
      removeUpTo(match);
      next = match.nextSibling;
      updateNode(match, fresh);
    } else {
      parent.insertBefore(fresh, next);
    }
  }
  removeUpTo(null);
}

function updateNode(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  const filledLater = node.dataset.src && fresh.dataset.src && !fresh.dataset.every;
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  if (!filledLater) update(node, [...fresh.childNodes]);
}

function show(part, nodes, trouble) {
  if (trouble) {
    part.dataset.stale = trouble;
  } else {
    delete part.dataset.stale;
    // What the visitor is looking at stays in its place, even if the parts above it grow.
    const isInView = (one) => one.getBoundingClientRect().bottom > innerHeight / 3;
    const anchor = scrollY ? [...document.querySelectorAll("section")].find(isInView) : null;
    const top = anchor?.getBoundingClientRect().top;
    update(part, nodes);
    document.querySelectorAll("[data-filter]").forEach(filter);
    if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
  }
}

// The parts that take long are fetched after the page.
async function fill(part) {
  const { body, trouble } = await fetched(part.dataset.src);
  show(part, body && [...body.childNodes], trouble);
  if (trouble && part.isConnected) setTimeout(fill, 5000, part);
}

function fillParts() {
  document.querySelectorAll("[data-src]:not([data-every])").forEach(fill);
}

// The part with data-every is kept up to date. When its stamp changes, so does the rest of the page.
async function keepUp(part) {
  if (!document.hidden) {
    const { body, trouble } = await fetched(part.dataset.src);
    const fresh = body?.querySelector("[data-part]");
    if (trouble || fresh?.dataset.stamp === part.querySelector("[data-part]").dataset.stamp) {
      show(part, [fresh], trouble ?? (fresh ? undefined : LOGGED_OUT));
    } else {
      const page = await fetched(location.href);
      show(page.body ? document.body : part, page.body && [...page.body.childNodes], page.trouble);
      fillParts();
    }
  }
  setTimeout(keepUp, part.dataset.every * 1000, part);
}

function filter(input) {
  const wanted = input.value.trim().toLowerCase();
  const part = document.querySelector(input.dataset.filter);
  const rows = [...part.querySelectorAll("[data-name]")];
  for (const row of rows) row.hidden = !row.dataset.name.toLowerCase().includes(wanted);
  part.querySelector("[data-no-match]")?.toggleAttribute("hidden", rows.some((row) => !row.hidden));
}

// The frame may not move the window around it, but this script has the same origin and may ask it to.
function openInAirflow(href) {
  Object.assign((host ?? window).document.createElement("a"), { href }).click();
}

// Starts a run that changes nothing until it is confirmed, and goes to its question.
async function undo(button) {
  const airflow = new URL(`${document.body.dataset.airflowUrl}/`, location).pathname;
  const dag = `dags/${encodeURIComponent(document.querySelector("[data-undo-dag]").dataset.undoDag)}`;
  const ask = (path, request) => fetch(`${airflow}api/v2/${dag}/${path}`, request).then((reply) => reply.json()).catch(() => null);
  const label = button.textContent;
  Object.assign(button, { disabled: true, textContent: "Working out what it would do…" });
  const started = await ask("dagRuns", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ logical_date: null, conf: JSON.parse(button.dataset.undo) }),
  });
  if (started?.dag_run_id) {
    // Airflow shows a task's log instead of a question that does not exist yet. A failed run's note says why.
    const run = encodeURIComponent(started.dag_run_id);
    let state;
    for (let second = 0; second < 60 && !["awaiting_input", "failed", "upstream_failed", "skipped"].includes(state); second++) {
      await new Promise((resolve) => setTimeout(resolve, 1000));
      state = (await ask(`dagRuns/${run}/taskInstances/confirm`))?.state;
    }
    openInAirflow(`${airflow}${dag}/runs/${run}${state === "awaiting_input" ? "/tasks/confirm/required_actions" : ""}`);
  } else {
    button.closest(".scroll").dataset.stale = `Nothing was started: ${JSON.stringify(started?.detail ?? "no answer")}`;
  }
  Object.assign(button, { disabled: false, textContent: label });
}

async function copy(button) {
  const code = document.querySelector(button.dataset.copy);
  getSelection().selectAllChildren(code);
  // The clipboard's own interface is there only over HTTPS or on this machine.
  const done = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  button.textContent = done || document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
}

addEventListener("click", (event) => {
  if (event.target.matches("[data-copy]")) copy(event.target);
  if (event.target.matches("[data-undo]")) undo(event.target);
  const link = event.target.closest("a[href]");
  if (!host || !link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.hasAttribute("data-airflow")) {
    openInAirflow(link.href);
  } else if (link.getAttribute("href").startsWith("#")) {
    document.querySelector(link.hash).scrollIntoView();
  } else {
    visitInAirflow(link);
  }
});

addEventListener("submit", (event) => {
  if (!host) return;
  event.preventDefault();
  visitInAirflow(new URL(`?${new URLSearchParams(new FormData(event.target))}#columns`, location));
});

addEventListener("input", ({ target }) => target.dataset.filter && filter(target));

if (host) followTheme();
addEventListener("DOMContentLoaded", () => {
  fillParts();
  const live = document.querySelector("[data-every]");
  if (live) setTimeout(keepUp, live.dataset.every * 1000, live);
  if (host) followMenu();
});
