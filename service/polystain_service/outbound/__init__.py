"""Requests that the service makes: sources and webhooks, and which addresses it may call."""
