"""The command line, the HTTP gateway and the browser pages."""
