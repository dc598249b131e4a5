// Names and labels reach the page only as text, never as markup.
const byId = (id) => document.getElementById(id);
const element = (tag, ...children) => {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
};
const button = (action, ...children) =>
  Object.assign(element("button", ...children), { type: "button", onclick: action });
const settings = JSON.parse(byId("settings").textContent);
const cards = [...document.querySelectorAll(".card")].map((each) => JSON.parse(each.textContent));
const labels = new Labels(settings.storage, settings.kinds);
const viewer = new Viewer(byId("panes"));
const placeOf = (sha256) => Math.max(cards.findIndex((card) => card.sha256 === sha256), 0);
let place = placeOf(labels.state.current);
let finds = 0; // This counts the presses of Find on the current photo.
let showsMap = settings.showsMaps;

const shortName = (path) => path.split(/[\\/]/).slice(-2).join("/");
const given = () => cards.map((card) => labels.given[card.sha256] ?? "");

const rows = cards.map((card, number) => {
  if (card.section !== cards[number - 1]?.section) {
    const count = cards.filter((each) => each.section === card.section).length;
    byId("list").append(element("section", element("h2", `${card.section} (${count})`)));
  }
  const row = element("div", element("span", shortName(card.name)), element("span"));
  row.title = card.name;
  row.onclick = () => { show(number); scrollTo(0, 0); };
  return byId("list").lastChild.appendChild(row);
});

function setPicture(id, name) {
  const source = byId(name)?.textContent;
  byId(id).hidden = !source;
  if (source) byId(id).src = source;
}

function factsOf(card) {
  const number = (value) => Number(value.toPrecision(4));
  const score = card.score === null ? "" : `, score ${number(card.score)}`;
  const [passBelow, failFrom] = card.limits?.map(number) ?? [];
  const limits = score && card.limits ? ` (good below ${passBelow}, defective from ${failFrom})` : "";
  const sides = {
    training: "a training photo, scored by a fit that never saw it",
    holdout: "in the holdout, where the report counts every changed label",
  };
  const details = [
    !(limits && card.reason.startsWith("the score is between")) && card.reason,
    card.label && `labelled ${card.label}`,
    sides[card.side],
    card.part && `part ${card.part}`,
    card.view && `view ${card.view}`,
    card.time && new Date(card.time).toLocaleString(),
  ];
  const words = details.filter(Boolean).map((detail) => ` · ${detail}`).join("");
  return [`${card.section}. The verdict is `, element("b", card.verdict), score + limits + words];
}

function boxOf([left, top, right, bottom], [width, height]) {
  const box = element("div");
  const shares = { left: left / width, top: top / height, width: (right - left) / width, height: (bottom - top) / height };
  for (const [name, share] of Object.entries(shares)) box.style[name] = `${100 * share}%`;
  return box;
}

// Draws the outline and the name of each region. The corners are shares of the photo's sides.
function drawRegions(layer, regions) {
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  layer.replaceChildren(shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }));
  for (const [name, corners] of regions) {
    layer.firstChild.append(shape("polygon", { points: corners.join(" ") }));
    const [x, y] = corners.reduce((best, corner) => (corner[0] + corner[1] < best[0] + best[1] ? corner : best));
    layer.appendChild(element("span", name)).style.cssText = `left: ${100 * x}%; top: ${100 * y}%`;
  }
}

// Converts an affine map between shares of a picture's sides into a CSS transform.
function transformOf([[a, c, x], [b, d, y]], [width, height]) {
  return `translate(${100 * x}%, ${100 * y}%) matrix(${a}, ${(b * height) / width}, ${(c * width) / height}, ${d}, 0, 0)`;
}

// Goes to the photo's next suspect place, and keeps a zoom that is already closer.
function find() {
  const { places } = cards[place];
  const { words, x, y, span } = places[finds++ % places.length];
  viewer.showPlace([x, y], Math.max(viewer.zoom, Math.min(1 / span, MAX_ZOOM)));
  say(`This is ${words}.${places.length > 1 ? " Find again for the next place." : ""}`);
}

function show(number) {
  rows[place].removeAttribute("aria-current");
  place = Math.min(Math.max(number, 0), cards.length - 1);
  const card = cards[place];
  labels.change((state) => { state.current = card.sha256; });
  rows[place].setAttribute("aria-current", "true");
  setPicture("photo", `photo-${card.sha256}`);
  setPicture("heat", `heat-${card.sha256}`);
  setPicture("good", card.similar?.picture);
  byId("boxes").replaceChildren(...card.boxes.map((box) => boxOf(box, card.size)));
  if (card.similar) byId("good").style.transform = transformOf(card.similar.placement, card.size);
  for (const layer of document.querySelectorAll(".regions")) drawRegions(layer, card.regions);
  byId("facts").replaceChildren(...factsOf(card));
  byId("own-title").textContent = `Photo ${place + 1} of ${cards.length}`;
  byId("own-name").textContent = shortName(card.name);
  byId("beside").hidden = !card.similar;
  byId("good-title").textContent = card.similar?.title ?? "";
  byId("good-name").textContent = shortName(card.similar?.name ?? "");
  byId("find").disabled = !card.places.length;
  finds = 0;
  say("");
  showMap();
  showLabels();
  viewer.showWhole(card.size);
  // On a phone, scrollIntoView would also scroll the whole page to the list.
  byId("list").scrollTop = rows[place].offsetTop - byId("list").clientHeight / 2;
}

function showMap() {
  const { legend } = cards[place];
  const isShown = showsMap && legend.length > 0;
  byId("map").hidden = !isShown;
  for (const each of byId("legend").children) {
    each.hidden = !(isShown && legend.includes(each.dataset.of));
  }
  byId("toggle-map").disabled = !legend.length;
  byId("toggle-map").setAttribute("aria-pressed", isShown);
}

function showLabels() {
  const all = given();
  all.forEach((label, number) => {
    const mark = rows[number].lastChild;
    if (mark.textContent === label) return;
    mark.textContent = label;
    mark.className = FIXED_LABELS.includes(label) ? label : "";
  });
  const kinds = [...labels.kinds].slice(0, 9).map((kind, n) => {
    const own = button(() => give(kind), element("kbd", `${n + 1}`), ` ${kind}`);
    own.setAttribute("aria-pressed", all[place] === kind);
    return own;
  });
  byId("kinds").replaceChildren(...kinds);
  for (const label of FIXED_LABELS) byId(`label-${label}`).setAttribute("aria-pressed", all[place] === label);
  byId("clear").disabled = !all[place];
  byId("undo").disabled = !labels.state.steps.length;
  byId("redo").disabled = !labels.state.undone.length;
  const count = all.filter(Boolean).length;
  const saving = labels.state.saved === all.join("\n") ? "; check your downloads" : ", not saved to a file yet";
  byId("progress").textContent = `${count} of ${cards.length} labelled${count ? saving : ""}`;
  if (!labels.isKept) say("");
}

function say(words) {
  const warning = "This browser does not keep your work. Save before you close or reload the page.";
  byId("message").textContent = labels.isKept ? words : warning;
  byId("message").className = labels.isKept ? "" : "warning";
}

function give(label, remark = "") {
  const name = shortName(cards[place].name);
  const ending = place === cards.length - 1 ? " That was the last photo. Save your labels." : "";
  labels.take({ photo: cards[place].sha256, label, kind: FIXED_LABELS.includes(label) ? "" : label });
  show(label ? place + 1 : place);
  say(`${name}: ${label ? `labelled ${label}` : "its label was cleared"}.${remark}${ending}`);
}

// Labels the photo as defective, but keeps the kind of defect that it already has in the data.
function giveDefective() {
  const { label, isDefective } = cards[place];
  if (given()[place] || !isDefective || labelKey(label) === "defective") give("defective");
  else give(label, " It keeps its kind, unless you label it defective once more.");
}

function moveStep(from, to, done) {
  const step = labels.moveStep(from, to);
  if (!step) return;
  show(placeOf(step.photo));
  const photo = `${shortName(cards[place].name)}: ${given()[place] || "not labelled"}.`;
  say(step.removed ? `${done}: the removal of ${step.removed}.` : `${done}. ${photo}`);
}

function save() {
  labels.load();
  if (!given().some(Boolean)) return say("There is nothing to save: no photo has a label yet.");
  const href = URL.createObjectURL(new Blob([labels.csv(cards)], { type: "text/csv" }));
  Object.assign(element("a"), { href, download: "corrections.csv" }).click();
  labels.change((state) => { state.saved = given().join("\n"); });
  showLabels();
  // A page is not told whether a download was refused, cancelled or renamed.
  say("The browser was asked to save corrections.csv. Check that it did, and name the file in data.corrections.");
}

function askForKind() {
  const closing = (action) => () => { byId("kind-dialog").close(); action(); };
  const remove = (kind) => {
    labels.take({ photo: cards[place].sha256, removed: kind });
    showLabels();
    say(`Removed the kind ${kind}. Its photos are now plain defective.`);
  };
  const choices = ["defective", ...labels.kinds].map((kind) => {
    const row = element("div", button(closing(() => give(kind)), kind));
    if (kind !== "defective") row.append(button(closing(() => remove(kind)), "Remove"));
    return row;
  });
  byId("choices").replaceChildren(...choices);
  byId("kind").value = "";
  byId("kind-dialog").showModal();
}

// No list of words can tell "no label", a defect, from "no problem", so the reviewer is asked.
// The question has no default answer, which a second press of Enter could give by accident.
function askForMeaning(word) {
  byId("question").textContent = `“${word}” is a new word. What does it mean?`;
  byId("meaning-dialog").onsubmit = ({ submitter: { value: meaning } }) => {
    if (meaning) give(meaning === "defective" ? word : meaning);
    else say("The photo was left as it was. Go on to the next one if you are not sure.");
  };
  byId("meaning-dialog").showModal();
  byId("question").focus();
}

byId("kind-dialog").onsubmit = (event) => {
  event.preventDefault();
  const typed = byId("kind").value.trim().replace(/\s+/g, " ");
  if (!typed) return;
  byId("kind-dialog").close();
  const isTyped = (label) => labelKey(label) === labelKey(typed);
  const known = settings.goodLabels.some(isTyped) ? "good" : [...FIXED_LABELS, ...labels.kinds].find(isTyped);
  if (known) give(known);
  else askForMeaning(typed);
};

byId("meaning-dialog").onkeydown = (event) => {
  const meaning = FIXED_LABELS.find((label) => label[0] === event.key.toLowerCase());
  if (!meaning || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  event.stopPropagation();
  event.preventDefault();
  byId("meaning-dialog").querySelector(`[value=${meaning}]`).click();
};

// This maps each button's id to its handler and its keyboard shortcuts.
const actions = {
  "label-good": [() => give("good"), "g"],
  "label-defective": [giveDefective, "d"],
  "label-unusable": [() => give("unusable"), "u"],
  "new-kind": [askForKind, "n"],
  "cancel": [() => byId("kind-dialog").close()],
  "previous": [() => show(place - 1), "arrowleft", "arrowup"],
  "next": [() => show(place + 1), "arrowright", "arrowdown"],
  "clear": [() => give(""), "delete", "backspace"],
  "undo": [() => moveStep("steps", "undone", "Undone"), "z"],
  "redo": [() => moveStep("undone", "steps", "Redone"), "y"],
  "save": [save, "s"],
  "help": [() => byId("help-dialog").showModal(), "?"],
  "toggle-map": [() => { showsMap = !showsMap; showMap(); }, "m"],
  "find": [find, "f"],
  "zoom-in": [() => viewer.zoomBy(1.5), "+", "="],
  "zoom-out": [() => viewer.zoomBy(1 / 1.5), "-"],
  "whole": [() => viewer.showWhole(), "0"],
};
for (const [id, [action]] of Object.entries(actions)) byId(id).onclick = action;

// The second click of a double click or tap would label a photo that nobody has seen. The
// browser's own count of clicks is no help: it also joins deliberate clicks up to half a second apart.
const DOUBLE_CLICK_MS = 280, DOUBLE_CLICK_PIXELS = 30;
let lastClick = null;
document.addEventListener("click", (event) => {
  if (!event.detail) return;
  const isSoon = lastClick && event.timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MS;
  const isNear = lastClick && Math.hypot(event.x - lastClick.x, event.y - lastClick.y) < DOUBLE_CLICK_PIXELS;
  if (isNear && isSoon) {
    if (labels.isKept) byId("message").append(" The double click counted as one click.");
    event.stopPropagation();
    event.preventDefault();
  } else {
    lastClick = event.target.closest("[data-once] button") && event;
  }
}, { capture: true });

document.onkeydown = (event) => {
  const hasControl = event.ctrlKey || event.metaKey;
  const typed = event.key.toLowerCase();
  const key = typed === "z" && hasControl && event.shiftKey ? "y" : typed;
  if (event.repeat && key === "enter") event.preventDefault();
  if (event.altKey || (hasControl && !"szy".includes(key)) || document.querySelector("dialog[open]")) return;
  const id = Object.keys(actions).find((each) => actions[each].includes(key));
  const target = id ? byId(id) : /^[1-9]$/.test(key) && byId("kinds").children[key - 1];
  if (!target) return;
  event.preventDefault();
  // A key that is held down may move and zoom, but must not label or undo.
  if (!event.repeat || target.hasAttribute("data-repeats")) target.click();
};
window.onstorage = () => { labels.load(); showLabels(); };
window.onbeforeunload = (event) => { if (!labels.isKept && given().some(Boolean)) event.preventDefault(); };
show(place);
