// Whom this page speaks for. That is fixed for as long as the page lives: when it changes, the page starts anew, so
// nothing that was seen or typed under one key or link is ever shown or sent under another.

const KEY_ITEM = "polystain.key";

const tokenInAddress = () => new URLSearchParams(location.hash.slice(1)).get("token");

export const linkToken = tokenInAddress();

export const storedKey = {
  get: () => localStorage.getItem(KEY_ITEM),
  set: (key) => localStorage.setItem(KEY_ITEM, key),
  forget: (key) => storedKey.get() === key && localStorage.removeItem(KEY_ITEM),
};

let pageKey = null;

export const session = {
  ended: false,
  get credential() {
    return linkToken ?? pageKey;
  },
  begin() {
    pageKey = storedKey.get();
  },
  signOut() {
    storedKey.forget(pageKey);
    startAnew();
  },
};

function startAnew() {
  if (session.ended) return;
  session.ended = true;
  // The reload may be slow, or fail.
  document.body.replaceChildren();
  history.replaceState(null, "");
  location.reload();
}

for (const moment of ["storage", "pageshow", "hashchange", "focus"]) {
  addEventListener(moment, () => {
    if (tokenInAddress() !== linkToken || (pageKey && storedKey.get() !== pageKey)) startAnew();
  });
}
