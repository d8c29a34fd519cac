// Keeps a page current: it asks for the page again, and changes only what differs, so that folds, scrolling, the focus
// and a selection stay as they are. The server renders everything, and the pages are whole without this.
"use strict";

const EVERY_MS = 1500;
// A hidden page still has its title to keep true.
const EVERY_MS_HIDDEN = 15000;
const PATIENCE_MS = 15000;
// Of a fold that is being read. What it has beyond these and beyond the reader's place gives way to newer lines.
const LINES_KEPT = 8000;

const main = document.querySelector("main");
const warning = document.getElementById("stale");
// Folds that the reader has touched no longer open and close with the running step.
const touched = new WeakSet();
// Something was left as it was for the reader's sake, so the page is not final even if its check is.
let isBehind = false;
// Where the page was last scrolled to for the reader. Once they scroll it themselves, it is theirs.
let revealedAt = null;

async function follow() {
  let [title, asked, answered] = [document.title, Date.now(), new Date()];
  while (main.hasAttribute("data-live") || isBehind) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    if (document.hidden && Date.now() - asked < EVERY_MS_HIDDEN) continue;
    asked = Date.now();

    const { page, brief, trouble } = await fetchPage();
    if (page) {
      [title, answered] = [page.title, new Date()];
      show(page.querySelector("main"));
    }
    document.title = page ? title : `${brief}: ${title.replace(/^(queued|running): /, "")}`;
    const text = page ? "" : `${trouble} This is how things stood at ${answered.toLocaleTimeString()}.`;
    if (warning.textContent !== text) warning.textContent = text;
    warning.hidden = Boolean(page);
  }
}

async function fetchPage() {
  try {
    // Not location.href: fetch refuses an address with a password in it.
    const response = await fetch(location.origin + location.pathname + location.search, {
      headers: { "X-Requested-With": "fetch" },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.status === 401) return { brief: "token needed", trouble: "The runner asks for its token: reload to give it." };
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // After a restart the runner knows little until it has read the repository.
    const refusal = !main.querySelector("#refusal") && page.getElementById("refusal");
    if (refusal) return { brief: "not found", trouble: refusal.textContent };
    // A proxy's own page has no such element.
    if (page.getElementById("stale")) return { page };
    return { brief: "no answer", trouble: `The runner's address answers ${response.status}, without the page.` };
  } catch {
    return { brief: "no answer", trouble: "No answer from the runner." };
  }
}

function show(fresh) {
  const focused = document.activeElement;
  const row = focused.closest("li[data-key]");
  const isUnattended = scrollY === revealedAt && ![...main.querySelectorAll("details")].some(isInUse);

  // The focus is not left behind by an ended check that newer ones push off its list.
  const staysPut = row?.matches(".check:not(:has(.queued, .running))") && !findRow(fresh, row);
  isBehind = false;
  update(main, fresh, staysPut ? row : null);

  if (focused.href && document.activeElement !== focused) {
    const links = (row ? findRow(main, row) : main)?.querySelectorAll("a") ?? [];
    [...links].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
  if (isUnattended) reveal();
}

const findRow = (page, row) => page.querySelector(`li[data-key="${CSS.escape(row.dataset.key)}"]`);
const keyOf = (node) => node instanceof Element && (node.id || node.dataset.key || node.getAttribute("href"));

// `spared` is a row that stays, though `fresh` lacks it.
function update(node, fresh, spared) {
  if (node.isEqualNode(fresh)) return;
  if (node instanceof Text) {
    return fresh.data.startsWith(node.data) ? node.appendData(fresh.data.slice(node.length)) : (node.data = fresh.data);
  }

  const movesFocus = node.hasAttribute("data-focus") !== fresh.hasAttribute("data-focus");
  if (movesFocus && !isInUse(node)) node.open = fresh.open;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (node.matches(".output") && isBeingRead(node)) return extend(node, fresh);

  const keyed = new Map([...node.childNodes].filter(keyOf).map((child) => [keyOf(child), child]));
  const unkeyed = [...node.childNodes].filter((child) => !keyOf(child));
  const children = [...fresh.childNodes].map((child) => {
    const old = keyOf(child) ? keyed.get(keyOf(child)) : unkeyed.shift();
    keyed.delete(keyOf(child));
    if (old?.nodeName !== child.nodeName) return child;
    update(old, child, spared);
    return old;
  });
  setChildren(node, spared?.parentNode === node ? [...children, spared] : children);
}

// Unlike replaceChildren it leaves alone those that are in their place, which so keep the focus and the selection.
function setChildren(node, children) {
  const wanted = new Set(children);
  [...node.childNodes].filter((child) => !wanted.has(child)).forEach((child) => child.remove());
  let next = node.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

// The log

const numberOf = (line) => Number(line?.id.slice(1) ?? 0);
const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
// An output is scrolled from its end, so its scrollTop is 0 there and negative above.
const isBeingRead = (output) => output.parentNode.open && (output.scrollTop < -1 || isSelected(output));
const isInUse = (fold) => touched.has(fold) || fold.contains(document.activeElement) || isBeingRead(fold.lastChild);

// Adds the newer lines to an output without taking away or moving those that are being read.
function extend(output, fresh) {
  const [code, offered] = [output.querySelector("code"), [...fresh.querySelector("code").children]];
  const topOf = (line) => line.getBoundingClientRect().top - output.getBoundingClientRect().top;
  const old = [...code.children];
  const lastRead = old.findLastIndex((line) => topOf(line) < output.clientHeight || isSelected(line));
  const kept = old.slice(0, Math.max(lastRead + 1, LINES_KEPT));
  const anchor = kept.find((line) => line.id && topOf(line) >= 0) ?? kept[lastRead];
  const before = anchor && topOf(anchor);

  while (kept.at(-1)?.matches(".gap")) kept.pop();
  const last = kept.at(-1);
  const redrawn = last && offered.find((line) => line.id === last.id);
  if (redrawn && isSelected(last) && !redrawn.textContent.startsWith(last.textContent)) isBehind = true;
  else if (redrawn) update(last, redrawn);

  const next = numberOf(last) + 1;
  const from = offered.findIndex((line) => numberOf(line) >= next);
  const added = from < 0 ? [] : offered.slice(from);
  if (last && from > 0 && numberOf(added[0]) > next) added.unshift(startingAt(next, offered[from - 1]));
  setChildren(code, [...kept, ...added]);
  if (anchor?.isConnected) output.scrollTop += topOf(anchor) - before;
}

function startingAt(number, gap) {
  const link = gap.querySelector("a");
  link.setAttribute("href", link.getAttribute("href").replace(/\d+/g, number));
  link.textContent = link.textContent.replace(/\d+/, number);
  return gap;
}

// Brings the end of the step that failed or is running into view.
function reveal() {
  main.querySelector(":scope:not(:has(h1 .success)) details[data-focus][open] .output")?.scrollIntoView({ block: "nearest" });
  revealedAt = scrollY;
}

main.addEventListener("click", ({ target }) => touched.add(target.closest("details") ?? target));

const linked = main.querySelector(".linked");
// After the browser's own jump to the fragment, which leaves the line at the very edge.
if (linked) addEventListener("load", () => requestAnimationFrame(() => linked.scrollIntoView({ block: "center" })));
else if (/^#L\d+$/.test(location.hash) && !location.search) location.replace(`?line=${location.hash.slice(2)}${location.hash}`);
else if (!location.hash && !main.querySelector("#no-line")) reveal();

follow();
