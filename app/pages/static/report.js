// Stands in for a report on a service with keys: fetches it with the key, and shows it.

import { request, showTrouble } from "./session.js";

try {
  const html = await (await request(location.pathname)).text();
  const report = new DOMParser().parseFromString(html, "text/html");
  document.title = report.title;
  document.body.replaceWith(report.body);
  if (report.querySelector("meta[http-equiv=refresh]")) setTimeout(() => location.reload(), 3000);
} catch (error) {
  showTrouble(error);
}
