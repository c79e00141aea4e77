// Tokens, the share that came from the cache, and cost.
import { call } from "./api.js";
import { dialog, h } from "./dom.js";

const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

export function usageLine({ input_tokens: input, cached_tokens: cached, output_tokens: output }) {
  return `${short(input)} in (${Math.round((100 * cached) / (input || 1))}% cached), ${short(output)} out`;
}

function row(name, used) {
  const cost = used.unpriced_calls && !used.cost_usd ? "No price" : `$${used.cost_usd.toFixed(used.cost_usd < 1 ? 4 : 2)}${used.unpriced_calls ? "+" : ""}`;
  const figures = [used.input_tokens, used.cached_tokens, used.cache_write_tokens, used.output_tokens];
  return h("tr", null, h("th", { scope: "row" }, name), [...figures.map((each) => each.toLocaleString()), cost].map((each) => h("td", null, each)));
}

export async function showUsage(threadId) {
  const [threads, models] = await Promise.all(["thread", "model"].map((by) => call("GET", `/usage?group_by=${by}`)));
  const own = threads.buckets.find((bucket) => bucket.key === threadId);
  const head = h("tr", null, ["Tokens", "In", "Cache read", "Cache written", "Out", "Cost"].map((name) => h("th", { scope: "col" }, name)));
  const rows = [own && row("This thread", own), row("All threads", models.totals), models.buckets.map((bucket) => row(bucket.key, bucket))];
  dialog("Usage", h("div.table.usage", null, h("table", null, h("thead", null, head), h("tbody", null, rows))));
}
