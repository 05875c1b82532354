const element = (id) => document.getElementById(id);
const [text, lines, learn] = ["text", "lines", "learn"].map(element);
const buttons = [...element("suggestions").children];

// The key comes in the address's fragment, which browsers never send, and is then taken out of the history.
if (location.hash) sessionStorage.setItem("key", location.hash.slice(1));
history.replaceState(null, "", location.pathname);
addEventListener("hashchange", () => location.reload());

let connected = false;
let model = null;
let offer = { before: "", partial: "", words: [] };
let marked = 0;
let asking = Promise.resolve();
let learning = false;
let choicesUnderWay = 0;
let storing = Promise.resolve();
const underWay = new Set();

async function call(action, body = "") {
  if (!connected && action !== "status") throw new Error(element("problem").textContent);
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("key")}` };
  const response = await fetch(`api/${action}`, { method: "POST", headers, body });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function report(error) {
  element("problem").textContent = error?.message ?? "";
  element("problem").hidden = !error;
}

function draw() {
  buttons.forEach((button, index) => {
    button.textContent = offer.words[index] ?? "";
    button.disabled = !connected || index >= offer.words.length;
    button.classList.toggle("marked", index === marked && !button.disabled);
  });
}

const beforeCaret = () => text.value.slice(0, text.selectionStart);

// One request at a time, so that answers cannot overtake each other.
function suggest(again = false) {
  asking = asking.then(async () => {
    const before = beforeCaret();
    if (!connected || !model || (before === offer.before && !again)) return;
    offer = { before, ...(await (await call("suggest", before)).json()) };
    marked = 0;
    draw();
  }).catch(report);
  return asking;
}

function accept(word, partial) {
  const caret = text.selectionStart;
  const end = text.selectionEnd + (text.value[text.selectionEnd] === " " ? 1 : 0);
  text.setRangeText(`${word} `, caret - partial.length, end, "end");
  text.focus();
  suggest();
}

async function take(index) {
  await suggest();
  const word = offer.words[index ?? marked];
  if (word && offer.before === beforeCaret()) accept(word, offer.partial);
}

// The box shows the device's choice, except while a click is on its way there.
function showLearning() {
  if (!choicesUnderWay) learn.checked = learning;
}

// Lines and choices reach the device in the order in which they were made.
function inOrder(action, body) {
  const answer = storing.then(async () => (await call(action, body)).json());
  storing = answer.catch(() => {});
  return answer;
}

function show(status) {
  learning = status.learning;
  showLearning();
  const changed = model !== status.model;
  model = status.model;
  element("name").textContent = status.name;
  element("model").textContent = status.about;
  element("examples").textContent = status.kept;
  element("use").textContent = status.use;
  const waking = text.disabled && model;
  text.disabled = element("enter").disabled = element("personalise").disabled = !model;
  element("forget").disabled = learn.disabled = false;
  if (waking) text.focus();
  if (changed) suggest(true);
}

// Once the keyboard stops, anyone may take its port. So when this stream ends, the page sends nothing more.
async function follow() {
  const reader = (await call("status")).body.pipeThrough(new TextDecoderStream()).getReader();
  connected = true;
  try {
    for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
      const rows = (rest + chunk.value).split("\n");
      rest = rows.pop();
      rows.map((row) => JSON.parse(row)).forEach(show);
    }
  } finally {
    throw new Error("The keyboard has stopped. Start it again, and open the address that it prints.");
  }
}

follow().catch((error) => {
  connected = false;
  for (const control of document.querySelectorAll("button, input")) control.disabled = true;
  report(error);
});

for (const event of ["input", "keyup", "click"]) text.addEventListener(event, () => suggest());
buttons.forEach((button, index) => button.addEventListener("click", () => take(index)));

text.addEventListener("keydown", (event) => {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const count = offer.words.length;
  if (event.isComposing || event.shiftKey || !count) return;
  if (event.key === "Tab" && marked >= 0) take();
  else if (event.key === "Escape") marked = -1;
  else if (move) marked = (Math.max(marked, 0) + move + count) % count;
  else return;
  event.preventDefault();
  draw();
});

element("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const line = text.value.trim();
  if (!line) return;
  const item = Object.assign(document.createElement("li"), { textContent: line, className: "unkept" });
  lines.append(item);
  lines.scrollTop = lines.scrollHeight;
  text.value = element("notice").textContent = "";
  suggest();
  try {
    if (learn.checked && (await inOrder("learn", line)).kept) item.className = "";
    report(null);
  } catch (error) {
    report(error);
  }
});

learn.addEventListener("change", async () => {
  choicesUnderWay++;
  try {
    learning = (await inOrder("learning", learn.checked ? "on" : "off")).learning;
    report(null);
  } catch (error) {
    report(error);
  }
  choicesUnderWay--;
  showLearning();
});

async function act(action, meanwhile) {
  if (underWay.has(action)) return;
  underWay.add(action);
  element("notice").textContent = meanwhile;
  try {
    element("notice").textContent = (await (await call(action)).json()).notice;
    report(null);
  } catch (error) {
    element("notice").textContent = "";
    report(error);
  }
  underWay.delete(action);
  suggest(true);
}

element("personalise").addEventListener("click", () => act("personalise", "Training on this device…"));
element("forget").addEventListener("click", () => {
  if (!confirm("Erase everything typed on this device, and the personal model?")) return;
  lines.replaceChildren();
  text.value = "";
  act("forget", "Erasing…");
});
