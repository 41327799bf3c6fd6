"""The service's core: what the gateway and the workers both stand on."""
