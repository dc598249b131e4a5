// Names and labels reach the page only as text, never as markup.
const byId = (id) => document.getElementById(id);
const element = (tag, ...children) => {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
};
const settings = JSON.parse(byId("settings").textContent);
const cards = [...document.querySelectorAll(".card")].map((each) => JSON.parse(each.textContent));
const placeOf = new Map(cards.map((card, place) => [card.sha256, place]));
const labels = new Labels(settings.storage);
const viewer = new Viewer(byId("panes"));
const FIXED_LABELS = [["G", "good"], ["D", "defective"], ["U", "unusable"]];
let place = placeOf.get(labels.state.current) ?? 0;
let showsMap = settings.showsMaps;

const shortName = (path) => path.split(/[\\/]/).slice(-2).join("/");
const kinds = () => [...new Set([...settings.kinds, ...labels.state.kinds])];
const labelKeys = () => [...FIXED_LABELS, ...kinds().slice(0, 9).map((kind, n) => [`${n + 1}`, kind])];
const given = () => cards.map((card) => labels.of(card));
const isSaved = () => !given().some(Boolean) || labels.state.saved === given().join("\n");

const rows = cards.map((card, number) => {
  if (card.section !== cards[number - 1]?.section) {
    const count = cards.filter((each) => each.section === card.section).length;
    byId("list").append(element("section", element("h2", `${card.section} (${count})`)));
  }
  const row = element("div", element("span", shortName(card.name)), element("span"));
  row.title = card.name;
  row.onclick = () => show(number);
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
  const threshold = card.threshold === null || !score ? "" : ` against ${number(card.threshold)}`;
  const sides = {
    training: "a training photo, scored by a fit that never saw it",
    holdout: "in the holdout, where the report counts every changed label",
  };
  const details = [
    card.reason,
    card.label && `labelled ${card.label}`,
    sides[card.side],
    card.part && `part ${card.part}`,
    card.view && `view ${card.view}`,
    card.time && new Date(card.time).toLocaleString(),
  ];
  const words = details.filter(Boolean).map((detail) => ` · ${detail}`).join("");
  return [`${card.section}. The verdict is `, element("b", card.verdict), score + threshold + words];
}

function boxOf([left, top, right, bottom], [width, height]) {
  const box = element("div");
  const shares = { left: left / width, top: top / height, width: (right - left) / width, height: (bottom - top) / height };
  for (const [name, share] of Object.entries(shares)) box.style[name] = `${100 * share}%`;
  return box;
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
  byId("facts").replaceChildren(...factsOf(card));
  byId("own-title").textContent = `Photo ${place + 1} of ${cards.length}`;
  byId("own-name").textContent = shortName(card.name);
  byId("beside").hidden = !card.similar;
  byId("good-title").textContent = card.similar?.title ?? "";
  byId("good-name").textContent = shortName(card.similar?.name ?? "");
  byId("find").disabled = !card.peak;
  showMap();
  showLabels();
  viewer.showWhole(card.size);
  rows[place].scrollIntoView({ block: "nearest" });
}

function showMap() {
  const words = cards[place].mapWords;
  byId("map").hidden = !showsMap;
  byId("map-words").textContent = words || "no map";
  byId("toggle-map").disabled = !words;
  byId("toggle-map").setAttribute("aria-pressed", showsMap && Boolean(words));
}

function showLabels() {
  const all = given();
  all.forEach((label, number) => {
    const mark = rows[number].lastChild;
    if (mark.textContent === label) return;
    mark.textContent = label;
    mark.className = ["good", "unusable"].includes(label) ? label : "";
  });
  const buttons = labelKeys().map(([key, label]) => {
    const button = element("button", element("kbd", key), ` ${label}`);
    button.setAttribute("aria-pressed", all[place] === label);
    button.onclick = () => give(label);
    return button;
  });
  byId("labels").replaceChildren(...buttons);
  byId("clear").disabled = !all[place];
  const count = all.filter(Boolean).length;
  byId("progress").textContent = `${count} of ${cards.length} labelled${isSaved() ? "" : ", not saved to a file yet"}`;
  if (!labels.isKept) say("");
}

function say(words) {
  const warning = "This browser does not keep your work. Save before you close or reload the page.";
  byId("message").textContent = labels.isKept ? words : warning;
  byId("message").className = labels.isKept ? "" : "warning";
}

function give(chosen) {
  const card = cards[place];
  // To agree that a part is defective must not lose its kind.
  const label = chosen === "defective" && card.isDefective ? card.label : chosen;
  labels.give(card, label);
  const isLast = place === cards.length - 1;
  show(label ? place + 1 : place);
  say(`${shortName(card.name)}: ${label || "no label"}.${isLast ? " That was the last photo. S saves." : ""}`);
}

function undo() {
  const undone = labels.undo(placeOf);
  if (undone >= 0) show(undone);
  say(undone < 0 ? "There is nothing to undo." : "Undone.");
}

function save() {
  labels.load();
  if (!given().some(Boolean)) return say("There is nothing to save: no photo has a label yet.");
  const link = element("a");
  link.href = URL.createObjectURL(new Blob([labels.csv(cards)], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
  labels.change((state) => { state.saved = given().join("\n"); });
  showLabels();
  say("corrections.csv is among your downloads. Put it beside your config, and name it in data.corrections.");
}

function askForKind() {
  byId("kinds").replaceChildren(...kinds().map((kind) => new Option(kind)));
  byId("kind").value = "";
  byId("kind-dialog").showModal();
}

byId("kind-dialog").onsubmit = () => {
  const typed = byId("kind").value.trim().replace(/\s+/g, " ");
  const isSame = (label) => label.toLowerCase() === typed.toLowerCase();
  if (!typed) return;
  if (settings.goodLabels.some(isSame)) return give("good");
  const known = [...FIXED_LABELS.map(([, label]) => label), ...kinds()].find(isSame);
  if (!known) labels.change((state) => state.kinds.push(typed));
  give(known ?? typed);
};

// By the id of its button: what an action does, and its keys.
const actions = {
  "previous": [() => show(place - 1), "arrowleft", "arrowup"],
  "next": [() => show(place + 1), "arrowright", "arrowdown"],
  "new-kind": [askForKind, "n"],
  "clear": [() => give(""), "delete", "backspace"],
  "undo": [undo, "z"],
  "save": [save, "s"],
  "help": [() => byId("help-dialog").showModal(), "?"],
  "toggle-map": [() => { showsMap = !showsMap; showMap(); }, "m"],
  "find": [() => {
    const { peak, size } = cards[place];
    if (peak && viewer.zoom === 1) viewer.showPlace([peak[0] / size[0], peak[1] / size[1]], 4);
    else viewer.showWhole();
  }, "f"],
  "zoom-in": [() => viewer.zoomBy(1.5), "+", "="],
  "zoom-out": [() => viewer.zoomBy(1 / 1.5), "-"],
  "whole": [() => viewer.showWhole(), "0"],
};
for (const [id, [action]] of Object.entries(actions)) byId(id).onclick = action;

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const isForBrowser = event.altKey || ((event.ctrlKey || event.metaKey) && !["s", "z"].includes(key));
  if (isForBrowser || document.querySelector("dialog[open]")) return;
  const label = labelKeys().find(([own]) => own.toLowerCase() === key)?.[1];
  const action = Object.values(actions).find((each) => each.includes(key))?.[0];
  if (!label && !action) return;
  event.preventDefault();
  // A key that is held down must not label photos that nobody has seen.
  if (event.repeat && (label || key === "s")) return;
  if (label) give(label);
  else action();
};
window.onstorage = () => { labels.load(); showLabels(); };
window.onbeforeunload = (event) => { if (!labels.isKept && !isSaved()) event.preventDefault(); };
show(place);
