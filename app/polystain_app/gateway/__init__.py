"""The HTTP gateway. It checks and stores slides and keeps the jobs' records; it never loads torch."""
