"""Requests, jobs, their queue of tasks, search and housekeeping."""
