"""The HTTP interface. `app.api.main.create_app` puts it together."""
