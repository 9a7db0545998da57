// Inside Airflow's frame, follow its light or dark setting. Elsewhere the system's applies.
const host = window.frameElement?.ownerDocument.documentElement;
if (host) {
  const follow = () => {
    document.documentElement.style.colorScheme = host.classList.contains("dark") ? "dark" : "light";
  };
  new MutationObserver(follow).observe(host, { attributeFilter: ["class"] });
  follow();
}

async function fill(part) {
  const reply = await fetch(part.dataset.src).catch(() => null);
  if (!reply?.ok) {
    part.textContent = "This part could not be loaded. Reload the page to try again.";
    return;
  }
  part.innerHTML = await reply.text();
  if (!part.dataset.every) return;
  if (part.querySelector("[data-running]")) setTimeout(fill, part.dataset.every * 1000, part);
  else location.reload();
}

addEventListener("DOMContentLoaded", () => {
  for (const part of document.querySelectorAll("[data-src]")) setTimeout(fill, (part.dataset.every ?? 0) * 1000, part);
  // Airflow's frame may not move the window around it, but this script has the same origin and may ask it to.
  for (const link of host ? document.querySelectorAll("a[data-airflow]") : []) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const twin = Object.assign(host.ownerDocument.createElement("a"), { href: link.href });
      twin.click();
    });
  }
});
