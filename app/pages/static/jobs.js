// The list of jobs. What comes from a job is only ever set as textContent.

import { ROOT, forgetKey, request, showTrouble, storedKey } from "./session.js";

const ORDERS = ["order", "na", "nb", "nc", "nd", "nf", "nk"];
const $ = (selector, within = document) => within.querySelector(selector);
const rows = new Map();
const cursors = [];
let following = null;
let wake = () => {};

const isActive = (job) => job.status === "queued" || job.status === "running";

function duration(seconds) {
  if (seconds < 100) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function title({ model, method }) {
  const orders = ORDERS.filter((name) => model[name] != null).map((name) => `${name} ${model[name]}`);
  return `${model.type}${orders.length ? ` (${orders.join(", ")})` : ""} · ${method.type}`;
}

function channels({ data }) {
  const { inputs = [], outputs = [] } = [data].flat()[0] ?? {};
  return [inputs, outputs].map((names) => Object.values(names).join(", ")).filter(Boolean).join(" → ");
}

function detail(job) {
  if (job.error) return `${job.error.cause} ${job.error.remedy}`;
  if (job.status === "succeeded" && job.verdict.level !== "good") return job.verdict.summary;
  if (!isActive(job)) return duration(job.seconds);
  const { fraction, phase, iteration, draws, ess, eta_seconds: left } = job.progress;
  return [
    fraction && `${Math.floor(100 * fraction)}%`,
    phase,
    draws ? `${draws.toLocaleString()} draws` : iteration && `iteration ${iteration}`,
    ess && `ESS ${Math.round(ess)}`,
    left && `${duration(left)} left`,
  ].filter(Boolean).join(", ");
}

async function save(job, { save: route, ending }) {
  const href = URL.createObjectURL(await (await request(`v1/jobs/${job.id}/${route}`)).blob());
  Object.assign(document.createElement("a"), { href, download: `${job.id}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function newRow(job) {
  const row = $("#row").content.firstElementChild.cloneNode(true);
  Object.assign($(".title", row), { textContent: title(job.spec), href: `v1/jobs/${job.id}/report` });
  $(".channels", row).textContent = channels(job.spec);
  for (const [name, value] of Object.entries(job.spec.labels ?? {})) {
    const label = { className: "label", textContent: `${name}: ${value}` };
    $(".labels", row).append(Object.assign(document.createElement("span"), label), " ");
  }
  const style = { dateStyle: "medium", timeStyle: "short" };
  $("time", row).textContent = new Date(job.created_at).toLocaleString([], style);
  $(".id", row).textContent = job.id;
  for (const button of row.querySelectorAll("[data-save]")) {
    button.onclick = () => save(job, button.dataset).catch((error) => alert(error.message));
  }
  $(".cancel", row).onclick = () => {
    if (!confirm("Stop this job? Any draws are kept.")) return;
    request(`v1/jobs/${job.id}/cancel`, "POST").then(() => wake(), (error) => alert(error.message));
  };
  return row;
}

function updatedRow(job) {
  const row = rows.get(job.id) ?? newRow(job);
  const done = job.status === "succeeded";
  const state = done ? { textContent: `succeeded: ${job.verdict.level}`, className: `status ${job.verdict.level}` }
    : { textContent: job.status, className: `status ${job.status}` };
  Object.assign($(".status", row), state);
  Object.assign($("progress", row), { value: job.progress.fraction, hidden: !isActive(job) });
  $(".detail", row).textContent = detail(job);
  const offered = { html: !isActive(job), json: done, mat: done, csv: job.spec.method.type === "mcmc" };
  for (const button of row.querySelectorAll("[data-save]")) button.hidden = !offered[button.dataset.ending];
  $(".cancel", row).hidden = !isActive(job);
  return row;
}

async function refresh() {
  const asked = { limit: 50, status: $("#status").value, cursor: cursors.at(-1) };
  const query = new URLSearchParams(Object.entries(asked).filter(([, value]) => value));
  const { items, next } = await (await request(`v1/jobs?${query}`)).json();
  const shown = items.map((job) => [job.id, updatedRow(job)]);
  // Rows stay in place where they can, so that a click or a selection is not lost.
  if (items.map((job) => job.id).join() !== [...rows.keys()].join()) {
    rows.clear();
    for (const [id, row] of shown) rows.set(id, row);
    $("tbody").replaceChildren(...rows.values());
  }
  following = next;
  $("#list").hidden = false;
  $("#empty").hidden = items.length > 0;
  $("#older").hidden = !next;
  $("#newer").hidden = !cursors.length;
  $("#forget").hidden = !storedKey();
}

$("#empty code").textContent = `sysid fit data.csv --input u --output y --url ${ROOT.replace(/\/$/, "")}`;
$("#status").onchange = () => ((cursors.length = 0), wake());
$("#older").onclick = () => (cursors.push(following), wake());
$("#newer").onclick = () => (cursors.pop(), wake());
$("#forget").onclick = () => (forgetKey(), location.reload());

for (;;) {
  if (!document.hidden) await refresh().then(() => showTrouble(null), showTrouble);
  await new Promise((resolve) => setTimeout((wake = resolve), 1000));
}
