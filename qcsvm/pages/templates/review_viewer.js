const MAX_ZOOM = 40;

// This shows two panes that zoom and pan together. The centre is a fraction of the photo's sides.
class Viewer {
  constructor(container) {
    this.container = container;
    this.panes = [...container.querySelectorAll(".pane")];
    this.size = [1, 1];
    this.showWhole();
    new ResizeObserver(() => this.draw()).observe(container);
    for (const pane of this.panes) {
      const pointer = (event) => {
        const box = pane.getBoundingClientRect();
        return [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
      };
      pane.addEventListener("wheel", (event) => {
        event.preventDefault();
        const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
        this.zoomBy(Math.exp(-pixels / 400), pointer(event));
      }, { passive: false });
      pane.addEventListener("dblclick", (event) => {
        if (this.zoom > 1) this.showWhole();
        else this.zoomBy(4, pointer(event));
      });
      const fingers = new Map();
      pane.onpointerdown = (event) => {
        pane.setPointerCapture(event.pointerId);
        fingers.set(event.pointerId, pointer(event));
      };
      pane.onpointerup = pane.onpointercancel = (event) => fingers.delete(event.pointerId);
      pane.onpointermove = (event) => {
        if (!fingers.has(event.pointerId)) return;
        const before = [...fingers.values()];
        this.follow(before, [...fingers.set(event.pointerId, pointer(event)).values()]);
      };
    }
  }

  // One finger or the mouse drags. Two fingers also zoom, about the point between them.
  follow(before, after) {
    const middle = ([one, other = one]) => one.map((value, axis) => (value + other[axis]) / 2);
    const spread = ([one, other = one]) => Math.hypot(one[0] - other[0], one[1] - other[1]) || 1;
    const [from, to] = [before, after].map(middle);
    this.centre = this.centre.map((share, axis) => share - (to[axis] - from[axis]) / this.shown[axis]);
    this.zoomBy(spread(after) / spread(before), to);
  }

  showWhole(size = this.size) {
    this.size = size;
    this.showPlace([0.5, 0.5], 1);
  }

  showPlace(centre, zoom) {
    Object.assign(this, { centre, zoom });
    this.draw();
  }

  // Zooms so that the point under the pointer stays where it is.
  zoomBy(factor, offset = [0, 0]) {
    const zoom = Math.min(Math.max(this.zoom * factor, 1), MAX_ZOOM);
    const shift = (axis) => (offset[axis] / this.shown[axis]) * (1 - this.zoom / zoom);
    this.showPlace(this.centre.map((share, axis) => share + shift(axis)), zoom);
  }

  draw() {
    const fit = (width, height) => Math.min(width / this.size[0], height / this.size[1]);
    const { clientWidth: width, clientHeight: height } = this.container;
    this.container.classList.toggle("stacked", fit(width, height / 2 - 24) > fit(width / 2, height));
    const room = [this.panes[0].clientWidth, this.panes[0].clientHeight];
    this.shown = this.size.map((length) => Math.max(length * fit(...room) * this.zoom, 1));
    this.centre = this.centre.map((share, axis) => {
      const edge = Math.min(room[axis] / 2 / this.shown[axis], 0.5);
      return Math.min(Math.max(share, edge), 1 - edge);
    });
    const [left, top] = room.map((length, axis) => length / 2 - this.centre[axis] * this.shown[axis]);
    for (const pane of this.panes) {
      pane.firstElementChild.style.cssText =
        `left: ${left}px; top: ${top}px; width: ${this.shown[0]}px; height: ${this.shown[1]}px`;
    }
  }
}
