// This file keeps unfinished work in the browser. A draft is {time, areas}, with the areas of all
// views as JSON. Every visit to the page saves its draft under a key of its own, so that no tab
// can overwrite another's work. Only a reload shows a draft unasked.

const IN_CONFIG = JSON.stringify(VIEWS.map((view) => view.areas));
const OWN_KEY = `${STORAGE_KEY}-${Date.now()}-${Math.random()}`;

// A browser may refuse storage to a local file. The page then works without it.
function unlessRefused(action, otherwise) {
  try {
    return action();
  } catch {
    return otherwise;
  }
}

// Returns the areas that this tab showed before a reload, or the config's if the page is new.
function startingAreas() {
  const last = unlessRefused(() => JSON.parse(sessionStorage.getItem(STORAGE_KEY)), null);
  return last?.writtenAt === WRITTEN_AT ? last.areas : IN_CONFIG;
}

// Saves this visit's draft, and returns whether the browser took it.
function saveDraft(areas) {
  return unlessRefused(() => {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({writtenAt: WRITTEN_AT, areas}));
    if (areas === IN_CONFIG) localStorage.removeItem(OWN_KEY);
    else localStorage.setItem(OWN_KEY, JSON.stringify({time: Date.now(), areas}));
    return true;
  }, false);
}

// Returns the drafts of other visits, each with its key, and the newest first.
function otherDrafts() {
  return unlessRefused(() => Object.keys(localStorage)
    .filter((key) => key.startsWith(`${STORAGE_KEY}-`) && key !== OWN_KEY)
    .map((key) => ({key, ...JSON.parse(localStorage.getItem(key))}))
    .sort((first, second) => second.time - first.time), []);
}
