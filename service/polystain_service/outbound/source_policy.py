"""Where a project may have slides fetched from.

Its list holds prefixes (`s3://bucket/folder`, `https://host/folder`, `file:///folder` or `/folder`) and
servers (`host:port`, `CIDR:port`). A prefix matches whole path segments.
"""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from polystain_models.errors import PolystainError
from polystain_service.outbound import addresses
from polystain_service.outbound.addresses import Resolver, Rule, Target, refusal
from polystain_service.settings import Settings

_NOT_LISTED = "it is not among this project's sources; the operator lists them (POLYSTAIN_SOURCE_ALLOW)"
_OWN = "it leads to this service's own storage"


class SourceUnreachable(PolystainError):
    """The caller's own server failed. That may pass, so it is tried a few times."""


@dataclass(frozen=True)
class S3Object:
    bucket: str
    key: str


@dataclass(frozen=True)
class SourcePolicy:
    settings: Settings
    folders: tuple[Path, ...]
    prefixes: tuple[str, ...]
    servers: tuple[Rule, ...]

    @classmethod
    def parse(cls, listed: str, settings: Settings) -> SourcePolicy:
        folders, prefixes, servers = [], [], []
        for entry in addresses.entries(listed):
            if entry.startswith(("/", "file:///")):
                folders.append(Path(entry.removeprefix("file://")).resolve())
            elif entry.startswith(("s3://", "http://", "https://")):
                prefixes.append(entry)
            else:
                servers.append(Rule.parse(entry))
        return cls(settings, tuple(folders), tuple(prefixes), tuple(servers))

    def check(self, url: str, resolver: Resolver = addresses.resolve) -> Path | S3Object | Target:
        """What to fetch, or `url_not_allowed`."""
        if url.startswith("file:///"):
            return self.check_path(Path(unquote(url.removeprefix("file://"))))
        if url.startswith("s3://"):
            return self._check_s3(url)
        if url.lower().startswith(("http://", "https://")):
            return self._check_http(url, resolver)
        raise refusal("a source_url starts with s3://, https:// or file:///")

    def check_path(self, path: Path) -> Path:
        """Links are followed first, so none leads out of a listed folder."""
        try:
            real = path.resolve()
        except OSError, ValueError:
            raise refusal(_NOT_LISTED) from None
        if not any(real.is_relative_to(folder) for folder in self.folders):
            raise refusal(_NOT_LISTED)
        settings = self.settings
        own = (settings.data_dir, settings.scratch, Path(settings.storage.removeprefix("file://")))
        if any(real.is_relative_to(each.resolve()) for each in own):
            raise refusal(_OWN)
        return real

    def _check_s3(self, url: str) -> S3Object:
        if not any(_under(url, prefix) for prefix in self.prefixes):
            raise refusal(_NOT_LISTED)
        if _under(url, self.settings.storage):
            raise refusal(_OWN)
        bucket, _, key = url.removeprefix("s3://").partition("/")
        return S3Object(bucket, key)

    def _check_http(self, text: str, resolver: Resolver) -> Target:
        url, port = addresses.parse_url(text)
        rules = list(self.servers)
        for prefix in self.prefixes:
            if not prefix.startswith("s3://"):
                listed, listed_port = addresses.parse_url(prefix)
                same_server = (listed.scheme, listed.host, listed_port) == (url.scheme, url.host, port)
                if same_server and _under(url.path, listed.path):
                    rules.append(Rule(url.host, port))
        return addresses.check(text, rules, addresses.own_servers(self.settings), resolver)


def check_lists(settings: Settings) -> None:
    """At start, so that a misspelt entry is not first noticed by a job."""
    addresses.webhook_rules(settings)
    SourcePolicy.parse(settings.source_allow or "", settings)


def _under(address: str, prefix: str) -> bool:
    """Servers differ on what `..` means, so an address with it is under nothing. Empty segments don't count."""
    segments, start = ([each for each in text.split("/") if each] for text in (address, prefix))
    climbs = any(each.partition(";")[0] in (".", "..") for each in address.replace("\\", "/").split("/"))
    return not climbs and segments[: len(start)] == start
