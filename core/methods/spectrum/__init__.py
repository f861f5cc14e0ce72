"""The frequency response and the noise spectrum, estimated with no model."""
