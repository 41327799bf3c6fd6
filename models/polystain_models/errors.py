"""The errors that the library, the command line and the service share. An error's type says whose fault it is."""


class PolystainError(Exception):
    """A refusal, which the same input would get again anywhere.

    `code` is stable and listed in docs/errors.md. `detail` says what is wrong and what to do. It never holds a slide's
    file name or header text, because those carry patients' names.
    """

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class MachineFault(PolystainError):
    """This machine's disk, device or copy of a model is at fault. Another may do the same work."""


class Outage(PolystainError):
    """The database, the storage or the broker is away. The same work may be tried again, for as long as it lasts."""
