// The quick start's job through openapi-typescript's types: job.js URL RECORD.

import createClient from "openapi-fetch";
import type { components, paths } from "./generated.js";

declare const process: { argv: string[] };
const [baseUrl, record] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl });

const { data: dataset } = await client.POST("/v1/datasets", {
  body: record,
  bodySerializer: (text) => text,
  headers: { "Content-Type": "application/octet-stream" },
});
const data = { dataset: dataset!.id, inputs: ["heater"], outputs: ["temp"] };
const { data: job } = await client.POST("/v1/jobs", {
  body: { data, model: { type: "oe", nb: 1, nf: 1, nk: 3 }, method: { type: "pe" } },
});
const params = { path: { id: job!.id }, query: { wait: 60 } };
let result;
do ({ data: result } = await client.GET("/v1/jobs/{id}/result", { params }));
while ("status" in result!);

const { data: stored } = await client.GET("/v1/jobs/{id}", { params });
const { data: page } = await client.GET("/v1/jobs");
const { error } = await client.POST("/v1/jobs", { body: { data: { ...data, outputs: ["absent"] } } });
const seen = {
  gain: result!.derived!["gain[temp,heater]"].value,
  verdict: result!.verdict!.level,
  model: stored!.spec.model,
  listed: page!.items.some((item) => item.id === job!.id),
  refused: error!.field,
};
console.log(JSON.stringify(seen));

// @ts-expect-error: the types are not so loose that anything passes.
export const wrong: components["schemas"]["JobSpec"] = { model: { type: "oe", nb: "many" } };
