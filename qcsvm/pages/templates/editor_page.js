// This file draws the region editor, and handles its pointer and keyboard input.

const LEAST_DRAG = 6; // A drag of fewer screen pixels than this counts as a tap.
const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
const byId = (id) => document.getElementById(id);
const state = {areas: savedAreas() ?? VIEWS.map((view) => view.areas), view: 0, photo: 0, chosen: -1};
const undoSteps = [];
const bounds = () => VIEWS[state.view].bounds;
const areas = () => state.areas[state.view];
let drag = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function remember() {
  undoSteps.push(JSON.stringify({areas: state.areas, view: state.view}));
}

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

function rowOf(area, number) {
  const name = area.name === null ? element("span", {}, "Ignored") : element("input", {
    value: area.name,
    ariaLabel: "The region's name",
    maxLength: 100,
    oninput: () => { area.name = name.value; refresh(); },
    onkeydown: (event) => { if (event.key === "Enter") byId("shapes").children[number].focus(); },
  });
  const button = element("button", {onclick: () => remove(number)}, "Delete");
  const row = element("li", {}, name, element("span", {className: "faint"}), button);
  for (const type of ["focusin", "click"]) row.addEventListener(type, () => row.isConnected && choose(number));
  return row;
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
  byId("copied").textContent = "";
  saveAreas(state.areas);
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

function addInTheMiddle(isRegion) {
  const [left, top, width, height] = bounds();
  const [first, second] = [0.4, 0.6].map((share) => [left + share * width, top + share * height]);
  add(isRegion, boxBetween(first, second, bounds()));
}

function remove(number) {
  remember();
  areas().splice(number, 1);
  state.chosen = -1;
  rebuild();
}

function undo() {
  if (!undoSteps.length) return;
  Object.assign(state, JSON.parse(undoSteps.pop()), {chosen: -1});
  rebuild();
}

function pointOf(event) {
  const stage = byId("stage").getBoundingClientRect(), [left, top, width, height] = bounds();
  return [left + (event.clientX - stage.left) / stage.width * width, top + (event.clientY - stage.top) / stage.height * height];
}

byId("stage").onpointerdown = (event) => {
  if (!event.isPrimary || event.button) return;
  event.preventDefault();
  byId("stage").setPointerCapture(event.pointerId);
  const shape = event.altKey ? null : event.target.closest(".area"), corner = shape && event.target.dataset.corner;
  const box = shape && areas()[shape.dataset.number].box;
  // A corner is dragged as a new rectangle is drawn: from the opposite one.
  const start = corner ? [0, 1].map((axis) => box[axis] + (1 - corner[axis]) * box[axis + 2]) : pointOf(event);
  drag = {start, screen: [event.clientX, event.clientY], moves: corner ? null : box, isNew: !shape, hasBegun: false};
  if (shape) shape.focus({preventScroll: true});
  else document.activeElement.blur();
  choose(shape ? Number(shape.dataset.number) : -1);
};

byId("stage").onpointermove = (event) => {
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
  if (event.isPrimary) drag = null;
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

function actionOf(event) {
  if (event.target.matches("#list input, select, textarea") || event.altKey) return null;
  const isOnShape = event.target.matches(".area"), key = event.key.toLowerCase();
  if (isOnShape && event.key in ARROWS) return () => nudge(event);
  if (event.ctrlKey || event.metaKey) return key === "z" && undo;
  const onShape = {
    delete: () => remove(state.chosen),
    backspace: () => remove(state.chosen),
    enter: () => {
      const input = byId("list").children[state.chosen].querySelector("input");
      input?.focus();
      input?.select();
    },
  };
  return {
    r: () => addInTheMiddle(true),
    i: () => addInTheMiddle(false),
    n: () => show(state.photo + 1),
    p: () => show(state.photo - 1),
    ...(isOnShape && onShape),
  }[key];
}

// This must run before the name field's own handler, which moves the focus to its rectangle.
document.addEventListener("keydown", (event) => {
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
}, {capture: true});

byId("view").append(...VIEWS.map((view, value) => element("option", {value}, view.view)));
byId("view").onchange = () => {
  Object.assign(state, {view: Number(byId("view").value), chosen: -1});
  rebuild();
};
byId("add-region").onclick = () => addInTheMiddle(true);
byId("add-ignored").onclick = () => addInTheMiddle(false);
byId("undo").onclick = undo;
byId("copy").onclick = () => {
  byId("lines").select();
  const report = (words) => () => { byId("copied").textContent = words; };
  const copying = navigator.clipboard?.writeText(byId("lines").value) ?? Promise.reject();
  copying.then(report("Copied."), report("The lines are selected: press Ctrl+C."));
};
rebuild();
