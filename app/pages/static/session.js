// Requests with the visitor's API key, which is kept for as long as the tab is open.

// The service's address. A proxy may give it a path, and put another service beside it.
export const ROOT = new URL("..", import.meta.url).href;
const NAME = `sysid-key ${ROOT}`;

export const storedKey = () => sessionStorage.getItem(NAME);
export const forgetKey = () => sessionStorage.removeItem(NAME);

function askForKey() {
  const form = document.querySelector("#key");
  form.querySelector("#refused").textContent = storedKey() ? "That key is not known." : "";
  form.hidden = false;
  form.elements.secret.focus();
  return new Promise((resolve) => {
    const use = (event) => {
      event.preventDefault();
      // A header can only hold printable ASCII, as every key does.
      sessionStorage.setItem(NAME, form.elements.secret.value.trim().replace(/[^!-~]/g, "?"));
      form.reset();
      form.hidden = true;
      resolve();
    };
    form.addEventListener("submit", use, { once: true });
  });
}

/** Fetch, asking for a key until one is accepted. Throw the service's message if it refuses. */
export async function request(path, method = "GET") {
  for (;;) {
    const headers = storedKey() ? { Authorization: `Bearer ${storedKey()}` } : {};
    const response = await fetch(new URL(path, ROOT), { method, headers });
    if (response.ok) return response;
    if (response.status !== 401) throw new Error((await response.json()).detail);
    await askForKey();
  }
}

export function showTrouble(error) {
  const box = document.querySelector("#trouble");
  box.hidden = !error;
  box.textContent = error instanceof TypeError ? "The service does not answer." : error?.message;
}
