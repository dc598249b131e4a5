// The labels given so far, by each photo's hash. The browser's storage is read before every
// change, so that two tabs of one page do not undo each other's work.
class Labels {
  constructor(key) {
    this.key = key;
    this.isKept = true;
    this.state = { labels: {}, history: [], kinds: [], current: "", saved: "" };
    this.load();
  }

  load() {
    try {
      if (this.isKept) Object.assign(this.state, JSON.parse(localStorage.getItem(this.key)));
    } catch (error) {
      this.isKept = error instanceof SyntaxError;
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
    return result;
  }

  of(card) {
    return this.state.labels[card.sha256] || "";
  }

  give(card, label) {
    this.change((state) => {
      if (label === this.of(card)) return;
      state.history = [...state.history.slice(-1999), [card.sha256, this.of(card)]];
      state.labels[card.sha256] = label;
    });
  }

  // Returns the place of the card that it changed, or -1. It leaves other pages' photos alone.
  undo(placeOf) {
    return this.change((state) => {
      const last = state.history.findLastIndex(([sha256]) => placeOf.has(sha256));
      if (last < 0) return -1;
      const [sha256, before] = state.history.splice(last, 1)[0];
      state.labels[sha256] = before;
      return placeOf.get(sha256);
    });
  }

  csv(cards) {
    const rows = cards
      .filter((card) => this.of(card))
      .map((card) => [card.path, this.of(card), card.sha256, card.part, card.view]);
    const header = ["path", "label", "image_sha256", "part", "view"];
    // The mark at the start tells a spreadsheet that this is UTF-8.
    return "\ufeff" + [header, ...rows].map((row) => row.map(cell).join(",") + "\r\n").join("");
  }
}

function cell(text) {
  // An apostrophe keeps a spreadsheet from running the text as a formula.
  const safe = /^(\s*[=+\-@]|[\t\r])/.test(text) ? `'${text}` : text;
  return /[",;|\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}
