const FIXED_LABELS = ["good", "defective", "unusable"];
const labelKey = (label) => label.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");

// This class records the reviewer's steps, from which the labels follow. A step labels a photo, or
// removes a kind of defect. The browser's storage is read before every change, so that two tabs
// of one page keep each other's work.
class Labels {
  constructor(key, knownKinds) {
    Object.assign(this, { key, knownKinds, isKept: true });
    this.state = { steps: [], undone: [], current: "", saved: "" };
    this.load();
  }

  load() {
    try {
      if (this.isKept) Object.assign(this.state, JSON.parse(localStorage.getItem(this.key)));
    } catch (error) {
      this.isKept = error instanceof SyntaxError;
    }
    this.replay();
  }

  replay() {
    this.given = {}; // This maps a photo's hash to its label.
    this.kinds = new Set(this.knownKinds);
    for (const { photo, label, kind, removed } of this.state.steps) {
      if (removed) {
        this.kinds.delete(removed);
        for (const each in this.given) if (this.given[each] === removed) this.given[each] = "defective";
      } else {
        this.given[photo] = label;
        if (kind) this.kinds.add(kind);
      }
    }
  }

  change(edit) {
    this.load();
    const result = edit(this.state);
    try {
      localStorage.setItem(this.key, JSON.stringify(this.state));
    } catch {
      this.isKept = false;
    }
    this.replay();
    return result;
  }

  take(step) {
    this.change((state) => Object.assign(state, { steps: [...state.steps, step], undone: [] }));
  }

  // Undoes or redoes. Returns the step, if there was one.
  moveStep(from, to) {
    return this.change((state) => {
      const step = state[from].pop();
      if (step) state[to].push(step);
      return step;
    });
  }

  csv(cards) {
    const rows = cards
      .map((card) => [card.path, this.given[card.sha256], card.sha256, card.part, card.view])
      .filter(([, label]) => label)
      // Every kind is one that the model knows as a defect, or that the reviewer said is one.
      .map((row) => [...row, FIXED_LABELS.includes(row[1]) ? "" : "defective"]);
    const header = ["path", "label", "image_sha256", "part", "view", "means"];
    // The byte order mark tells a spreadsheet that this is UTF-8.
    return "\ufeff" + [header, ...rows].map((row) => row.map(cell).join(",") + "\r\n").join("");
  }
}

function cell(text) {
  // An apostrophe keeps a spreadsheet from running the text as a formula.
  const safe = /^(\s*[=+\-@]|[\t\r])/.test(text) ? `'${text}` : text;
  return /[",;|\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
