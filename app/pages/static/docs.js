import { storedKey } from "./session.js";

const reference = SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  // Its default sends the description to a validator on the internet.
  validatorUrl: null,
  onComplete: () => storedKey() && reference.preauthorizeApiKey("key", storedKey()),
});
