// This file holds the rectangles drawn on each camera view, and writes them as config lines.
// An area is {name, box: [left, top, width, height]}; one to ignore has the name null.

const clamp = (value, least, most) => Math.min(Math.max(Math.round(value), least), most);

// Returns a box's ranges of x and y, cut off at 0 because a config allows no negative pixels.
function limitsOf([left, top, width, height]) {
  return [[Math.max(left, 0), left + width], [Math.max(top, 0), top + height]];
}

function boxBetween(first, second, bounds) {
  const [[left, width], [top, height]] = limitsOf(bounds).map(([least, most], axis) => {
    const start = clamp(Math.min(first[axis], second[axis]), least, most - 1);
    return [start, clamp(Math.max(first[axis], second[axis]), start + 1, most) - start];
  });
  return [left, top, width, height];
}

function movedBox(box, step, bounds) {
  const corner = limitsOf(bounds).map(([least, most], axis) =>
    clamp(box[axis] + step[axis], least, Math.max(most - box[axis + 2], least)));
  return [...corner, box[2], box[3]];
}

function unusedName(areas) {
  let number = 1;
  while (areas.some((area) => area.name === `region-${number}`)) number += 1;
  return `region-${number}`;
}

function problemOf(areasByView) {
  for (const [number, areas] of areasByView.entries()) {
    const names = areas.filter((area) => area.name !== null).map((area) => area.name.trim());
    const where = VIEWS.length > 1 ? ` of the view ${VIEWS[number].view}` : "";
    const twice = names.find((name, place) => names.indexOf(name) !== place);
    if (names.includes("")) return `A region${where} has no name.`;
    if (twice) return `Two regions${where} are called ${twice}.`;
  }
  return "";
}

// Formats a value as inline YAML. A JSON string is valid YAML once a few more characters are escaped.
function yaml(value) {
  if (Array.isArray(value)) return `[${value.map(yaml).join(", ")}]`;
  if (typeof value === "object") {
    return `{${Object.entries(value).map(([key, item]) => `${key}: ${yaml(item)}`).join(", ")}}`;
  }
  if (/^[a-z][\w./-]*$/i.test(value) && !/^null$/i.test(value)) return value;
  return JSON.stringify(value).replace(/[\x7f-\x9f\u2028\u2029\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function linesOf(areasByView) {
  const lines = ["views:"];
  for (const [number, view] of VIEWS.entries()) {
    const regions = areasByView[number].filter((area) => area.name !== null);
    const ignored = areasByView[number].filter((area) => area.name === null);
    const own = Object.entries(view.keys).map(([key, value]) => `${key}: ${yaml(value)}`);
    if (regions.length) own.push("regions:");
    own.push(...regions.map((area) => `  ${yaml(area.name.trim())}: ${yaml(area.box)}`));
    if (ignored.length) own.push("ignore:");
    own.push(...ignored.map((area) => `  - ${yaml(area.box)}`));
    lines.push(`  ${yaml(view.view)}:${own.length ? "" : " {}"}`, ...own.map((line) => `    ${line}`));
  }
  return `${lines.join("\n")}\n`;
}

// A browser may refuse storage to a local file. The page then works without it.
function savedAreas() {
  try {
    return JSON.parse(localStorage.getItem(STORAGE_KEY));
  } catch {
    return null;
  }
}

function saveAreas(areasByView) {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(areasByView));
  } catch {}
}
