// All that comes from the job reaches the page as text nodes, never as markup.
"use strict";

const POLL_MS = 1000;
const LOG_CHARACTERS = 1 << 19;
const COLOURS = ["#2f76e0", "#e0781f", "#1f9e64", "#b052d1", "#d6455d", "#14a0b3", "#a38a14", "#7a8699"];

const scaled = (base, units) => (value) => {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(base)));
  return Number((value / base ** power).toPrecision(3)) + units[power];
};
const count = scaled(1000, ["", "K", "M", "G", "T"]);
const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const traffic = (value) => `${bytes(value)}/s`;
const percent = (value) => `${Math.round(value)}%`;

function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m`;
}

// How a figure is summed up for a task that has ended. Points are [time, value].
const last = (points) => points.at(-1)[1];
const peak = (points) => points.reduce((most, [, value]) => Math.max(most, value), 0);
function mean(points) {
  const span = points.at(-1)[0] - points[0][0];
  const area = points.reduce((sum, [time, value], i) => sum + (i && value * (time - points[i - 1][0])), 0);
  return span > 0 ? area / span : last(points);
}

const FIGURES = [
  {key: "examples_per_second", title: "Examples a second", column: "examples/s", format: count, whole: mean},
  {key: "loss", title: "Loss", column: "loss", format: (value) => value.toPrecision(4), whole: last, floats: true},
  {key: "rows", title: "Table rows", column: "rows", format: count, whole: last},
  {key: "busy_share", title: "Time not spent waiting", column: "busy", format: (value) => percent(100 * value), whole: mean},
  {key: "cpus", title: "CPUs in use", column: "CPUs", format: (value) => value.toFixed(2), whole: mean},
  {key: "memory_bytes", title: "Memory", column: "memory", format: bytes, whole: peak, unit: 1024},
  {key: "sent_bytes_per_second", title: "Network, sent", column: "sent", format: traffic, whole: mean, unit: 1024},
  {key: "received_bytes_per_second", title: "Network, received", column: "received", format: traffic, whole: mean, unit: 1024},
  {key: "gpu_percent", title: "GPU use", column: "GPU", format: percent, whole: mean},
  {key: "gpu_memory_bytes", title: "GPU memory", column: "GPU memory", format: bytes, whole: peak, unit: 1024},
];

const byId = (id) => document.getElementById(id);
const colourOf = (task) => COLOURS[task % COLOURS.length];
const isOver = (state) => state !== "waiting" && state !== "running";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// The job as far as it has been read: from its server while it runs, and then from a snapshot.
class Job {
  status = null;
  isComplete = false;
  files = new Map();
  series = new Map(FIGURES.map(({key}) => [key, new Map()]));  // For each figure, each task's points.

  file(name) {
    if (!this.files.has(name)) this.files.set(name, {text: "", end: 0, isCut: false, decoder: new TextDecoder()});
    return this.files.get(name);
  }

  load({status, files}) {
    this.status = status;
    this.isComplete = true;
    for (const {name, start, text} of files) Object.assign(this.file(name), {text, isCut: start > 0});
    this.series.forEach((tasks) => tasks.clear());
    this.takePoints();
  }

  async get(path, parameters = {}) {
    const token = new URLSearchParams(location.search).get("token");
    const response = await fetch(`${path}?${new URLSearchParams({token, ...parameters})}`);
    if (!response.ok) throw new Error(response.statusText);
    return response;
  }

  async readMore(name) {
    const file = this.file(name);
    const response = await this.get("file", {name, from: file.end});
    const start = Number(response.headers.get("X-Start"));
    const more = await response.arrayBuffer();
    if (start > file.end) Object.assign(file, {text: "", isCut: true});
    file.text += file.decoder.decode(more, {stream: true});
    file.end = start + more.byteLength;
  }

  async update(logs) {
    this.status = await (await this.get("status")).json();
    if (isOver(this.status.state)) return this.load(await (await this.get("snapshot")).json());
    await Promise.all(["usage", ...logs].map((name) => this.readMore(name)));
    this.takePoints();
    for (const file of logs.map((name) => this.file(name))) {
      if (file.text.length > LOG_CHARACTERS) Object.assign(file, {text: file.text.slice(-LOG_CHARACTERS), isCut: true});
    }
  }

  takePoints() {
    const file = this.file("usage");
    const lines = file.text.split("\n");
    file.text = lines.pop();
    for (const line of lines) {
      let point;
      try {
        point = JSON.parse(line);
      } catch {
        continue;  // Its writer died, or the start of the file was left out.
      }
      for (const [key, tasks] of this.series) {
        if (typeof point[key] !== "number") continue;
        if (!tasks.has(point.task)) tasks.set(point.task, []);
        tasks.get(point.task).push([point.time, point[key]]);
      }
    }
  }

  // Now, for a task that is running, and else over its run. Undefined if it was not measured.
  value(figure, task) {
    const {state, usage} = this.status.tasks[task];
    const points = this.series.get(figure.key).get(task);
    return state === "running" || !points ? usage[figure.key] : figure.whole(points);
  }
}

function drawHeading(job) {
  const {name, state, reason, scheduler, scheduler_id: id, attempt, submitted_at, ended_at, tasks} = job.status;
  document.title = `${name}: ${state}`;
  byId("name").textContent = name;
  byId("state").textContent = byId("state").className = state;
  byId("summary").textContent = [
    id ? `on ${scheduler} as ${id}` : `on ${scheduler}`,
    duration((ended_at ?? Date.now() / 1000) - submitted_at),
    attempt > 1 && `attempt ${attempt}`,
    reason,
  ].filter(Boolean).join(" · ");

  const [rate, loss, rows] = FIGURES.slice(0, 3).map((figure) =>
    tasks.map((_, task) => job.value(figure, task)).filter((value) => value !== undefined));
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  byId("figures").replaceChildren(...[
    rate.length && [count(sum(rate)), "examples a second"],
    loss.length && [(sum(loss) / loss.length).toPrecision(4), "loss"],
    rows.length && [count(sum(rows)), "table rows"],
    job.status.bottleneck && tasks.length > 1 && [job.status.bottleneck, "is the bottleneck"],
  ].filter(Boolean).map(([value, label]) => html("div", {}, html("b", {}, value), label)));
}

function drawTasks(job, figures) {
  const {tasks, bottleneck} = job.status;
  const headings = ["task", "state", "host", "restarts", ...figures.map(({column}) => column)];
  const rows = tasks.map(({name, state, reason, host, restarts}, task) => {
    const cells = figures.map((figure) => {
      const value = job.value(figure, task);
      const isMarked = figure.key === "busy_share" && name === bottleneck && tasks.length > 1;
      return html("td", {class: isMarked ? "bottleneck" : ""}, value === undefined ? "" : figure.format(value));
    });
    return html("tr", {"data-task": name},
        html("td", {}, html("i", {style: `background:${colourOf(task)}`}), name),
        html("td", {class: state}, reason && state !== "succeeded" ? `${state}: ${reason}` : state),
        html("td", {}, host), html("td", {}, String(restarts)), ...cells);
  });
  byId("tasks").replaceChildren(html("tr", {}, ...headings.map((text) => html("th", {}, text))), ...rows);
}

// Three round values that span low to high. Bytes are round in powers of their `unit`.
function ticks(low, high, unit = 10) {
  const range = high - low || Math.abs(high) || 1;
  const base = unit ** Math.floor(Math.log(range) / Math.log(unit));
  const decade = base * 10 ** Math.floor(Math.log10(range / base / 2));
  const step = [1, 2, 3, 4, 5, 10, 20].map((times) => times * decade)
      .find((size) => (Math.floor(low / size) + 2) * size >= high);
  return [0, 1, 2].map((i) => (Math.floor(low / step) + i) * step);
}

function chart(job, figure, [start, end]) {
  const [width, height, left, top, bottom] = [280, 124, 66, 8, 104];
  const tasks = [...job.series.get(figure.key)];
  const values = tasks.flatMap(([, points]) => points.map(([, value]) => value));
  const low = figure.floats ? values.reduce((a, b) => Math.min(a, b)) : 0;
  const levels = ticks(low, values.reduce((a, b) => Math.max(a, b)), figure.unit);
  const x = (time) => (left + (width - left - 2) * (time - start) / (end - start || 1)).toFixed(1);
  const y = (value) => (bottom - (bottom - top) * (value - levels[0]) / (levels[2] - levels[0])).toFixed(1);

  const grid = levels.flatMap((level) => [
    svg("line", {x1: left, x2: width, y1: y(level), y2: y(level)}),
    svg("text", {x: left - 6, y: y(level), dy: 4, "text-anchor": "end"}, figure.format(level)),
  ]);
  const lines = tasks.map(([task, points]) => {
    const steps = points.map(([time, value]) => `${x(time)},${y(value)}`);
    return svg("path", {d: `M${steps[0]}L${steps.join(" ")}`, stroke: colourOf(task)},
        svg("title", {}, job.status.tasks[task].name));
  });
  const since = (time) => duration(time - job.status.submitted_at);
  return html("section", {}, html("h2", {}, figure.title),
      svg("svg", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": figure.title}, ...grid, ...lines,
          svg("text", {x: left, y: height - 3}, since(start)),
          svg("text", {x: width, y: height - 3, "text-anchor": "end"}, since(end))));
}

function drawCharts(job, figures) {
  const all = figures.flatMap(({key}) => [...job.series.get(key).values()]);
  const span = [
    all.reduce((first, points) => Math.min(first, points[0][0]), Infinity),
    all.reduce((latest, points) => Math.max(latest, points.at(-1)[0]), 0),
  ];
  byId("charts").replaceChildren(...figures.map((figure) => chart(job, figure, span)));
}

// A task's name holds a '-', so it is never "events".
function chosenLogs() {
  const source = byId("source").value;
  return source === "" ? [] : source === "events" ? [source] : [`${source}.stdout`, `${source}.stderr`];
}

// As a terminal would leave it: without colour codes, and with a progress bar's last state only.
function asShown(text) {
  return text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n")
      .map((line) => line.split("\r").findLast((part) => part) ?? "").join("\n");
}

function drawLogs(job) {
  const {tasks, failed_task: failed} = job.status;
  if (byId("source").value === "") {
    byId("source").append(...tasks.map(({name}) => new Option(name)), new Option("the job's events", "events"));
    const worker = tasks.find(({usage}) => "loss" in usage) ?? tasks.find(({role}) => role.startsWith("worker"));
    byId("source").value = failed || (worker ?? tasks[0]).name;
  }
  const chosen = chosenLogs();
  const written = chosen.filter((name) => job.file(name).text);
  const names = written.length ? written : chosen.slice(0, 1);
  if (byId("logs").dataset.names !== names.join()) {
    byId("logs").dataset.names = names.join();
    byId("logs").replaceChildren(...names.map((name) => html("div", {}, html("h3", {}, name), html("pre", {}))));
  }
  byId("logs").querySelectorAll("pre").forEach((pane, i) => {
    const {text, isCut} = job.file(names[i]);
    const shown = (isCut ? "(The start is in the job's folder.)\n" : "") + asShown(text);
    if (pane.textContent === shown) return;  // A selection survives.
    const isAtEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 4;
    pane.textContent = shown;
    if (isAtEnd) pane.scrollTop = pane.scrollHeight;
  });
}

function drawHistory({status: {history, submitted_at}}) {
  byId("changes").hidden = !history.length;
  byId("history").replaceChildren(...[...history].reverse().map(({time, task, what}) =>
    html("tr", {}, ...[duration(time - submitted_at), task, what].map((text) => html("td", {}, text)))));
}

function draw(job) {
  const figures = FIGURES.filter(({key}) => job.series.get(key).size);
  drawHeading(job);
  drawTasks(job, figures);
  drawHistory(job);
  drawCharts(job, figures);
  drawLogs(job);
}

async function main() {
  const job = new Job();
  byId("source").onchange = () => drawLogs(job);
  byId("tasks").onpointerdown = ({target}) => {
    byId("source").value = target.closest("tr")?.dataset.task ?? byId("source").value;
    drawLogs(job);
  };
  const snapshot = JSON.parse(byId("snapshot").textContent);
  if (snapshot) {
    job.load(snapshot);
    draw(job);
  }
  while (!job.isComplete) {
    const logs = chosenLogs();
    const isReached = await job.update(logs).then(() => true, () => false);
    byId("notice").hidden = isReached;
    if (isReached) draw(job);
    // The first answer says which logs to ask for.
    if (logs.length || !isReached) await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

main();
