// Every page works without this. It keeps the fleet's figures and a job's output live.

const refreshMS = 2000;

// Swaps in the figures of a fresh copy of the page, unless someone is using them.
function keepFresh(pause, stale) {
  const paused = () => pause.ariaPressed === "true";
  pause.hidden = false;
  pause.onclick = () => { pause.ariaPressed = String(!paused()); };

  async function refresh() {
    const live = document.getElementById("live");
    const inUse = () => live.querySelector(":focus-visible") || !getSelection().isCollapsed;
    if (paused() || document.hidden || inUse()) return;
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10 * refreshMS) });
    if (response.status === 401) return location.reload();
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
    if (!fresh) throw new Error(response.statusText);
    const scrolled = live.querySelector(".scroll")?.scrollLeft ?? 0;
    live.replaceWith(fresh);
    fresh.querySelector(".scroll")?.scrollTo(scrolled, 0);
    stale.hidden = true;
  }
  const again = () => setTimeout(() => refresh().catch(() => { stale.hidden = false; }).finally(again), refreshMS);
  again();
}

// A tab that nobody sees asks the dispatcher for nothing.
function followWhileSeen(job) {
  let source;
  document.onvisibilitychange = () => {
    source?.close();
    if (!document.hidden) source = follow(job);
  };
  document.onvisibilitychange();
}

// Appends a job's output as text, and loads the page again when its status changes. The dispatcher
// ends the stream after a moment and the browser resumes it, so no page keeps a connection.
function follow({ events, status }) {
  const source = new EventSource(events);
  const on = (name, handle) => source.addEventListener(name, (event) => handle(JSON.parse(event.data)));
  const reload = () => { source.close(); location.reload(); };
  on("status", (now) => now !== status && reload());
  source.onerror = () => source.readyState === EventSource.CLOSED && setTimeout(reload, refreshMS);

  for (const stream of ["stdout", "stderr"]) {
    const pre = document.querySelector(`#${stream} pre`);
    if (!pre) continue;
    on("restart", () => pre.replaceChildren());
    on(stream, (text) => {
      const atEnd = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 4;
      pre.append(text);
      if (atEnd) pre.scrollTop = pre.scrollHeight;
    });
  }
  return source;
}

// The second click of a double click sends no form: it would repeat the first, or act on
// whatever has come under the pointer since. A browser counts clicks across pages.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

const pause = document.getElementById("pause");
if (pause) keepFresh(pause, document.getElementById("stale"));
const job = document.getElementById("follow");
if (job) followWhileSeen(job.dataset);
