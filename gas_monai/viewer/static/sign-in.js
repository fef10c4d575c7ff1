// The server never sees the part of an address that names the view, so it is kept here for main.js.
if (location.hash) localStorage.wanted = JSON.stringify({ hash: location.hash, at: Date.now() });

document.querySelector("#refused").hidden = !new URLSearchParams(location.search).has("token");
document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  const token = document.querySelector("input").value.trim().replace(/^.*token=/, "").replace(/[&#].*/, "");
  const response = await fetch(`/api/settings?${new URLSearchParams({ token })}`);
  if (response.ok) enter();
  else document.querySelector("#refused").hidden = false;
};

function enter() {
  history.replaceState(null, "", `/${location.hash}`);
  location.reload();
}

// The link may have been opened in another tab meanwhile.
addEventListener("focus", async () => (await fetch("/api/settings")).ok && enter());
