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

// Returns the number of the smallest area that holds a point and passes `isWanted`, or else -1.
// Taking the smallest keeps an area within reach when a larger one is drawn over it.
function smallestAt(areas, point, isWanted) {
  const holds = ({box}) => point.every((value, axis) => box[axis] <= value && value <= box[axis] + box[axis + 2]);
  const size = ({box}) => box[2] * box[3];
  const [smallest] = areas.filter((area) => isWanted(area) && holds(area)).reverse().sort((a, b) => size(a) - size(b));
  return areas.indexOf(smallest);
}

// Returns whether a square of MIN_SIDE pixels fits into a box, within the photo and clear of the
// ignored boxes. `qcsvm run` asks the same. If a square fits, one also fits against an edge at its
// left and an edge at its top, so only those places are tried.
function hasRoom(box, ignored, bounds) {
  const [xs, ys] = [0, 1].map((axis) => {
    const first = Math.max(box[axis], bounds[axis]);
    const last = Math.min(box[axis] + box[axis + 2], bounds[axis] + bounds[axis + 2]) - MIN_SIDE;
    return [first, ...ignored.map((other) => other[axis] + other[axis + 2])].filter((start) => first <= start && start <= last);
  });
  const overlaps = (corner, other) =>
    corner.every((start, axis) => other[axis] < start + MIN_SIDE && start < other[axis] + other[axis + 2]);
  return xs.some((x) => ys.some((y) => !ignored.some((other) => overlaps([x, y], other))));
}

// Returns a sentence on the first thing that `qcsvm run` would refuse, or else an empty string.
function problemOf(areasByView) {
  for (const [number, areas] of areasByView.entries()) {
    const {view, bounds} = VIEWS[number], where = VIEWS.length > 1 ? ` of the view ${view}` : "";
    const regions = areas.filter((area) => area.name !== null);
    const ignored = areas.filter((area) => area.name === null).map((area) => area.box);
    const names = regions.map((area) => area.name.trim());
    const twice = names.find((name, place) => names.indexOf(name) !== place);
    if (names.includes("")) return `A region${where} has no name.`;
    if (twice) return `Two regions${where} are called ${twice}.`;
    const least = `${MIN_SIDE}×${MIN_SIDE} pixels`;
    for (const {name, box} of regions) {
      if (!hasRoom(box, [], bounds)) return `The region ${name}${where} is too thin. It must cover at least ${least} of the photo.`;
      if (!hasRoom(box, ignored, bounds)) return `The region ${name}${where} is ignored wholly, or nearly so. Leave at least ${least} of it free, or delete it.`;
    }
    if (ignored.length && !hasRoom(bounds, ignored, bounds)) return `The whole photo${where} is ignored, so nothing would be inspected.`;
  }
  return "";
}

// Returns the names of the config's regions that the given areas no longer have.
function droppedRegions(areasByView) {
  return VIEWS.flatMap(({view, areas}, number) => areas
    .filter(({name}) => name !== null && !areasByView[number].some((area) => area.name?.trim() === name.trim()))
    .map(({name}) => VIEWS.length > 1 ? `${name} (${view})` : name));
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
