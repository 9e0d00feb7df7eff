// The server's page has a form that posts jobs, and a gallery that polls them. This module starts both.

/** @import { Table } from "./api.js" */
import { call } from "./api.js";
import { Comparison } from "./compare.js";
import { attempt, find, onClick, setText } from "./dom.js";
import { Form } from "./form.js";
import { Gallery } from "./gallery.js";

async function start() {
  /** @type {[Table, {data: {id: string, summary: string}[]}]} */
  const [table, models] = await Promise.all([call("settings"), call("models")]);
  /** @type {Form} */
  const form = new Form(table, (takes) => gallery.welcome(takes));
  const canExtend = table.data.some(({ name }) => name === "extend");
  const actions = { reuse: form.reuse.bind(form), extend: canExtend ? form.extend.bind(form) : undefined };
  const comparison = new Comparison(actions);
  const gallery = new Gallery({ ...actions, compare: (videos) => comparison.open(videos) });
  onClick("#to-videos", () => {
    find("#videos", HTMLElement).scrollIntoView();
    gallery.focus();
  });
  const [{ id, summary }] = models.data;
  setText("#model", id);
  find("#model", HTMLElement).title = summary;
  await Promise.all([gallery.refresh(), form.load()]);
}

attempt("#form-error", start).then(() => find("main", HTMLElement).removeAttribute("aria-busy"));
