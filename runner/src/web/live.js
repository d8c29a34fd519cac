// Keeps a page current: it asks for the page again, and changes only what differs, so that folds, scrolling and a
// selection stay as they are. The server renders everything, and the pages are whole without this.
"use strict";

const EVERY_MS = 1500;
const PATIENCE_MS = 15000;
const main = document.querySelector("main");
// Folds that the reader has touched no longer open and close with the running step.
const touched = new WeakSet();

async function follow() {
  while (main.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    if (document.hidden) continue;
    const page = await fetchPage().catch(() => null);
    const fresh = page?.querySelector("main");
    document.getElementById("stale").hidden = Boolean(fresh);
    if (fresh) {
      document.title = page.title;
      update(main, fresh);
    }
  }
}

async function fetchPage() {
  // Not location.href: fetch refuses an address with a password in it.
  const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeName !== fresh.nodeName) return node.replaceWith(fresh);
  if (node instanceof Text) {
    return fresh.data.startsWith(node.data) ? node.appendData(fresh.data.slice(node.length)) : node.replaceWith(fresh);
  }
  if (node.hasAttribute("data-focus") !== fresh.hasAttribute("data-focus") && !touched.has(node)) node.open = fresh.open;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const [children, wanted] = [[...node.childNodes], [...fresh.childNodes]];
  wanted.forEach((child, index) => (index < children.length ? update(children[index], child) : node.append(child)));
  children.slice(wanted.length).forEach((child) => child.remove());
}

main.addEventListener("click", ({ target }) => touched.add(target.closest("details") ?? target));

const failed = main.querySelector("details[data-focus]:has(.failure, .error)");
if (failed && !location.hash && failed.getBoundingClientRect().top > innerHeight * 0.8) failed.scrollIntoView();

follow();
