import { ROOT, storedKey } from "./session.js";

const reference = SwaggerUIBundle({
  url: new URL("openapi.json", ROOT).href,
  dom_id: "#reference",
  deepLinking: true,
  // Its default sends the description to a validator on the internet.
  validatorUrl: null,
  onComplete: () => storedKey() && reference.preauthorizeApiKey("key", storedKey()),
});
