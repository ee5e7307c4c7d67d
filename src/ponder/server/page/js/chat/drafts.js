// What a person has typed and not yet sent, for each thread. The text lasts as long as the tab,
// and files until it is reloaded.

const drafts = new Map();

export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The draft of a thread, or with no name, of a new chat. */
export function draftOf(site, { thread, user }) {
  const key = `ponder-draft:${JSON.stringify([location.pathname, site.user, user, thread])}`;
  if (!drafts.has(key)) drafts.set(key, new Draft(key));
  return drafts.get(key);
}

class Draft {
  text = "";
  files = [];
  /** The last try to send it. A second try repeats that request, which the server takes once. */
  attempt = null;
  /** Called when something other than typing has changed it. */
  onchange = () => {};

  constructor(key) {
    Object.assign(this, JSON.parse(sessionStorage.getItem(key)), { key });
  }

  save() {
    const { key, text, attempt } = this;
    sessionStorage.removeItem(key);
    try {
      if (text || attempt) sessionStorage.setItem(key, JSON.stringify({ text, attempt }));
    } catch {
      // It is too long for the storage, and so lasts only until a reload.
    }
  }

  update(changes) {
    Object.assign(this, changes).save();
    this.onchange();
  }

  /** Take out what an attempt has delivered. Whatever was typed or attached since then stays. */
  delivered(attempt) {
    if (this.attempt !== attempt) return;
    const { text, files } = this;
    this.update({
      attempt: null,
      text: text.startsWith(attempt.text) ? text.slice(attempt.text.length).trimStart() : text,
      files: files.filter((file) => !attempt.files.includes(stamp(file))),
    });
  }
}

export const stamp = ({ name, size, lastModified }) => `${name} ${size} ${lastModified}`;
