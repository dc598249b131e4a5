// This file draws the region editor, and handles its pointer and keyboard input.

const LEAST_DRAG = 6; // A drag of fewer screen pixels than this counts as a tap.
const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
const byId = (id) => document.getElementById(id);
const state = {areas: JSON.parse(startingAreas()), view: 0, photo: 0, chosen: -1};
const undoSteps = [], redoSteps = [];
const snapshot = () => JSON.stringify(state.areas);
// These are the drafts, as JSON, that were shown in this visit and so need not be offered.
const opened = new Set([snapshot()]);
let saved = snapshot(), isKept = true;
const bounds = () => VIEWS[state.view].bounds;
const areas = () => state.areas[state.view];
let drag = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Call this before each change, which then becomes one step to undo.
function remember() {
  undoSteps.push({areas: snapshot(), view: state.view});
  redoSteps.length = 0;
}

// Wraps a button's action so that a double click does it once. After a row is deleted, the next
// row's button lies under the pointer.
const once = (action) => (event) => {
  if (event.detail > 1) byId("message").textContent = "The double click counted as one click.";
  else action();
};

function place(shape, [left, top, width, height]) {
  const [x, y, across, down] = bounds();
  const shares = {left: (left - x) / across, top: (top - y) / down, width: width / across, height: height / down};
  for (const [side, share] of Object.entries(shares)) shape.style[side] = `${100 * share}%`;
}

function shapeOf(area) {
  const shape = element("div", {className: area.name === null ? "area ignored" : "area"});
  place(shape, area.box);
  return shape;
}

function editableShapeOf(area, number) {
  const shape = Object.assign(shapeOf(area), {tabIndex: 0, role: "button", onfocus: () => choose(number)});
  shape.dataset.number = number;
  shape.append(element("span", {}));
  for (const name of ["00", "10", "01", "11"]) {
    const corner = element("div", {className: "corner"});
    corner.dataset.corner = name;
    Object.assign(corner.style, {left: `${100 * name[0]}%`, top: `${100 * name[1]}%`});
    shape.append(corner);
  }
  return shape;
}

function nameFieldOf(area, number) {
  // All that is typed during one stay in the field is one step to undo.
  let isRemembered = false;
  const field = element("input", {value: area.name, ariaLabel: "The region's name", maxLength: 100});
  field.onblur = () => { isRemembered = false; };
  field.oninput = () => {
    if (!isRemembered) remember();
    isRemembered = true;
    area.name = field.value;
    refresh();
  };
  field.onkeydown = (event) => {
    if (["Enter", "Escape"].includes(event.key) && !event.isComposing) byId("shapes").children[number].focus();
  };
  return field;
}

function rowOf(area, number) {
  const name = area.name === null ? element("span", {}, "Ignored") : nameFieldOf(area, number);
  const button = element("button", {onclick: once(() => remove(number))}, "Delete");
  const row = element("li", {}, name, element("span", {className: "faint"}), button);
  for (const type of ["focusin", "click"]) row.addEventListener(type, () => row.isConnected && choose(number));
  return row;
}

function draftRowOf(draft) {
  const all = JSON.parse(draft.areas).flat(), names = all.map((area) => area.name).filter((name) => name !== null);
  const words = `${new Date(draft.time).toLocaleString()}. Regions: ${names.join(", ") || "none"}. Ignored areas: ${all.length - names.length}.`;
  const open = () => {
    remember();
    opened.add(draft.areas);
    restore({areas: draft.areas, view: state.view});
    showDrafts();
  };
  const discard = () => {
    localStorage.removeItem(draft.key);
    showDrafts();
  };
  return element("li", {}, element("span", {}, words),
    element("button", {onclick: once(open)}, "Open"), element("button", {onclick: once(discard)}, "Discard"));
}

function showDrafts() {
  const drafts = otherDrafts().filter((draft) => !opened.has(draft.areas));
  byId("draft-list").replaceChildren(...drafts.map(draftRowOf));
  byId("drafts").hidden = !drafts.length;
}

// Says how the lines differ from the config, so that nobody drops a region unawares.
function showChanges() {
  const dropped = droppedRegions(state.areas);
  const sentences = [
    snapshot() === IN_CONFIG ? "These are the config's rectangles, unchanged." : "These rectangles differ from the config's.",
    dropped.length ? `They no longer have these regions of the config: ${dropped.join(", ")}.` : "",
    isKept ? "" : "This browser does not keep your work, so copy the lines before you close the page.",
  ];
  byId("changes").textContent = sentences.filter(Boolean).join(" ");
  byId("changes").className = dropped.length || !isKept ? "warning" : "faint";
}

// Recreates the elements after an area is added or removed. Other changes keep them, and the focus.
function rebuild() {
  document.body.style.setProperty("--shape", bounds()[2] / bounds()[3]);
  byId("view").value = state.view;
  byId("shapes").replaceChildren(...areas().map(editableShapeOf));
  byId("list").replaceChildren(...areas().map(rowOf));
  byId("photos").replaceChildren(...VIEWS[state.view].photos.map(([name, src], number) =>
    element("button", {className: "thumbnail", onclick: () => show(number)},
      element("img", {src, alt: name}), element("div", {}))));
  show(state.photo);
  refresh();
}

function refresh() {
  for (const [number, area] of areas().entries()) {
    const shape = byId("shapes").children[number], row = byId("list").children[number];
    place(shape, area.box);
    shape.ariaLabel = shape.firstChild.textContent = area.name ?? "ignored";
    row.children[1].textContent = yaml(area.box);
    for (const each of [shape, row]) each.classList.toggle("chosen", number === state.chosen);
  }
  for (const thumbnail of byId("photos").children) thumbnail.lastChild.replaceChildren(...areas().map(shapeOf));
  const problem = byId("problem").textContent = problemOf(state.areas);
  byId("lines").value = problem ? "" : linesOf(state.areas);
  byId("copy").disabled = Boolean(problem);
  byId("undo").disabled = !undoSteps.length;
  byId("redo").disabled = !redoSteps.length;
  byId("copied").textContent = "";
  if (snapshot() !== saved) {
    saved = snapshot();
    isKept = saveDraft(saved);
    byId("message").textContent = "";
  }
  showChanges();
}

function show(number) {
  const photos = VIEWS[state.view].photos;
  state.photo = (number + photos.length) % photos.length;
  [byId("photo-name").textContent, byId("photo").src] = photos[state.photo];
  for (const [own, thumbnail] of [...byId("photos").children].entries()) thumbnail.ariaPressed = own === state.photo;
}

function choose(number) {
  state.chosen = number;
  refresh();
}

function add(isRegion, box) {
  remember();
  state.chosen = areas().push({name: isRegion ? unusedName(areas()) : null, box}) - 1;
  rebuild();
  byId("shapes").lastChild.focus({preventScroll: true});
}

// Moves the focus to the chosen region's name, so that typing replaces it.
function startNaming() {
  const field = byId("list").children[state.chosen]?.querySelector("input");
  field?.focus({preventScroll: true});
  field?.select();
}

function addInTheMiddle(isRegion) {
  const [left, top, width, height] = bounds();
  const [first, second] = [0.4, 0.6].map((share) => [left + share * width, top + share * height]);
  add(isRegion, boxBetween(first, second, bounds()));
  startNaming();
}

function remove(number) {
  remember();
  areas().splice(number, 1);
  state.chosen = -1;
  rebuild();
}

function restore(step) {
  Object.assign(state, {areas: JSON.parse(step.areas), view: step.view, chosen: -1});
  drag = null;
  rebuild();
}

function moveStep(from, to) {
  const step = from.pop();
  if (!step) return;
  to.push({areas: snapshot(), view: step.view});
  restore(step);
}

const undo = () => moveStep(undoSteps, redoSteps);
const redo = () => moveStep(redoSteps, undoSteps);

function pointOf(event) {
  const stage = byId("stage").getBoundingClientRect(), [left, top, width, height] = bounds();
  return [left + (event.clientX - stage.left) / stage.width * width, top + (event.clientY - stage.top) / stage.height * height];
}

// Returns the number of the area that a drag from here would move or resize, or -1 if it would draw.
// Areas to ignore usually lie inside a region, so drawing one never moves a region.
function grabbedBy(event) {
  if (event.altKey) return -1;
  if (event.target.dataset.corner) return state.chosen;
  return smallestAt(areas(), pointOf(event), (area) => area.name === null || byId("draws-region").checked);
}

byId("stage").onpointerdown = (event) => {
  if (!event.isPrimary || event.button) return;
  event.preventDefault();
  byId("stage").setPointerCapture(event.pointerId);
  const number = grabbedBy(event), box = areas()[number]?.box, corner = box && event.target.dataset.corner;
  // A corner is dragged as a new rectangle is drawn: from the opposite one.
  const start = corner ? [0, 1].map((axis) => box[axis] + (1 - corner[axis]) * box[axis + 2]) : pointOf(event);
  drag = {start, screen: [event.clientX, event.clientY], moves: corner ? null : box, isNew: !box, hasBegun: false};
  if (box) byId("shapes").children[number].focus({preventScroll: true});
  else document.activeElement.blur();
  choose(number);
};

byId("stage").onpointermove = (event) => {
  if (!drag) byId("stage").style.cursor = grabbedBy(event) < 0 ? "" : "move";
  if (!drag || !event.isPrimary) return;
  const point = pointOf(event), drawn = boxBetween(drag.start, point, bounds());
  if (!drag.hasBegun) {
    if (Math.hypot(event.clientX - drag.screen[0], event.clientY - drag.screen[1]) < LEAST_DRAG) return;
    drag.hasBegun = true;
    if (drag.isNew) add(byId("draws-region").checked, drawn);
    else remember();
  }
  const step = point.map((value, axis) => value - drag.start[axis]);
  if (state.chosen >= 0) areas()[state.chosen].box = drag.moves ? movedBox(drag.moves, step, bounds()) : drawn;
  refresh();
};

byId("stage").onpointerup = byId("stage").onpointercancel = (event) => {
  if (!event.isPrimary) return;
  if (drag?.isNew && drag.hasBegun) startNaming();
  drag = null;
};

function nudge(event) {
  const area = areas()[state.chosen], [left, top, width, height] = area.box;
  const length = event.ctrlKey || event.metaKey ? 1 : Math.ceil(Math.max(bounds()[2], bounds()[3]) / 100);
  const [right, down] = ARROWS[event.key].map((sign) => sign * length);
  const end = [left + Math.max(width + right, 1), top + Math.max(height + down, 1)];
  remember();
  area.box = event.shiftKey ? boxBetween([left, top], end, bounds()) : movedBox(area.box, [right, down], bounds());
  refresh();
}

// No letter is a shortcut by itself, so a name that is typed can never set one off.
function actionOf(event) {
  const key = event.key.toLowerCase(), hasControl = event.ctrlKey || event.metaKey;
  if (event.altKey) return null;
  if (hasControl && key === "z") return event.shiftKey ? redo : undo;
  if (hasControl && key === "y") return redo;
  if (event.target.matches("select, textarea")) return null;
  if (!hasControl && key === "pagedown") return () => show(state.photo + 1);
  if (!hasControl && key === "pageup") return () => show(state.photo - 1);
  if (!event.target.matches(".area") || state.chosen < 0) return null;
  if (event.key in ARROWS) return () => nudge(event);
  if (key === "delete" || key === "backspace") return () => remove(state.chosen);
  return key === "enter" ? startNaming : null;
}

// This must run before the name field's own handler, which moves the focus to its rectangle.
document.addEventListener("keydown", (event) => {
  const action = actionOf(event);
  const isTyping = /^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey;
  if (action) {
    event.preventDefault();
    action();
  } else if (isTyping && event.target.matches(".area")) {
    startNaming(); // The browser then types the character into the field.
  }
}, {capture: true});

byId("view").append(...VIEWS.map((view, value) => element("option", {value}, view.view)));
byId("view").onchange = () => {
  Object.assign(state, {view: Number(byId("view").value), chosen: -1});
  rebuild();
};
byId("add-region").onclick = once(() => addInTheMiddle(true));
byId("add-ignored").onclick = once(() => addInTheMiddle(false));
byId("undo").onclick = undo;
byId("redo").onclick = redo;
// The corner handles of a chosen region would be in the way of drawing inside it.
byId("draws-ignored").onchange = () => choose(-1);
byId("copy").onclick = () => {
  byId("lines").select();
  const report = (words) => () => { byId("copied").textContent = words; };
  const copying = navigator.clipboard?.writeText(byId("lines").value) ?? Promise.reject();
  copying.then(report("Copied."), report("The lines are selected: press Ctrl+C."));
};
// Drafts are listed anew on returning to the tab, and not while it is in use, when the photo would move.
document.onvisibilitychange = showDrafts;
window.onbeforeunload = (event) => { if (!isKept && snapshot() !== IN_CONFIG) event.preventDefault(); };
showDrafts();
rebuild();
