"""Job records, object storage, the job runner and webhooks."""
