"""The one error that the library, the command line and the service share."""


class PolystainError(Exception):
    """A refusal. `code` is stable and listed in docs/errors.md; `detail` says what is wrong and what to do.

    A detail never holds a slide's file name or header text, because those carry patients' names.
    """

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"
