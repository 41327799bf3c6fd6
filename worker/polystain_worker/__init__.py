"""What only a worker process runs: its supervisor, the Celery entry, the runner and its slide cache."""
