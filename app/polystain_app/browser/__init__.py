"""The pages and their static files. They get all their data from the gateway's API."""
