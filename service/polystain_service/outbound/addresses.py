"""Which addresses the service may call. Nothing is allowed that the operator has not listed.

A name is resolved once, every answer is checked, and the request goes to a checked address, so that DNS
cannot give one answer to the check and another to the connection.
"""

import ipaddress
import os
import socket
import ssl
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import httpx
from sqlalchemy import make_url

from polystain_models.errors import PolystainError
from polystain_service.settings import Settings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Resolver = Callable[[str], list[str]]

PORTS = {"http": 80, "https": 443, "redis": 6379, "rediss": 6379}

# Link-local addresses hold clouds' credentials. These are the others that do, or that can stand for them.
_NEVER = tuple(
    ipaddress.ip_network(each)
    for each in ("0.0.0.0/8", "64:ff9b::/96", "64:ff9b:1::/48", "fd00:ec2::/32", "100.100.100.200/32")
)


@dataclass(frozen=True)
class Rule:
    host: str | Network
    port: int

    @classmethod
    def parse(cls, entry: str) -> Rule:
        host, _, port = entry.rpartition(":")
        host = host.replace("[", "").replace("]", "").lower()
        if port.isdecimal() and 0 < int(port) < 65536:
            with suppress(ValueError):
                return cls(ipaddress.ip_network(host, strict=False), int(port))
            if host and not set(host) & set("/:*@ "):
                return cls(host, int(port))
        raise PolystainError("invalid_setting", f"{entry!r} is neither host:port nor CIDR:port")


@dataclass(frozen=True)
class Target:
    url: httpx.URL
    addresses: tuple[Address, ...]

    def requests(self, method: str, headers: dict[str, str], **more: Any) -> Iterable[httpx.Request]:
        """One request per address, to try in turn. The certificate is still checked against the name."""
        for address in self.addresses:
            yield httpx.Request(
                method,
                self.url.copy_with(host=str(address)),
                headers={"Host": self.url.netloc.decode(), "User-Agent": "Polystain", **headers},
                extensions={
                    "sni_hostname": self.url.raw_host.decode(),
                    "timeout": httpx.Timeout(30, connect=5).as_dict(),
                },
                **more,
            )


def entries(listed: str) -> list[str]:
    return [entry.strip() for entry in listed.split(",") if entry.strip()]


def webhook_rules(settings: Settings) -> list[Rule]:
    return [Rule.parse(entry) for entry in entries(settings.webhook_allow)]


def resolve(host: str) -> list[str]:
    try:
        return [str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except OSError, UnicodeError:
        return []


def parse_url(text: str) -> tuple[httpx.URL, int]:
    """The URL and its port."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and not url.userinfo:
            return url, PORTS[url.scheme] if url.port is None else url.port
    raise refusal("give an http or https URL without a user name or password")


def check(
    text: str, rules: Collection[Rule], own: Collection[tuple[str, int]], resolver: Resolver = resolve
) -> Target:
    """Raises `url_not_allowed`. A listed name that does not resolve just now gives a target without addresses."""
    url, port = parse_url(text)
    hosts = [rule.host for rule in rules if rule.port == port]
    networks = [host for host in hosts if not isinstance(host, str)]
    named = url.host in hosts
    # A name that no rule could admit is not even looked up: a DNS query is an outbound request too.
    addresses = _addresses(url.raw_host.decode(), resolver) if named or networks else ()
    inside = addresses and all(any(each in network for network in networks) for each in addresses)
    if not (named or inside):
        raise refusal("its host and port are not on the operator's list")
    ours = {each for host, own_port in own if own_port == port for each in _addresses(host, resolver)}
    for address in addresses:
        special = address.is_link_local or address.is_multicast or address.is_unspecified
        if special or any(address in network for network in _NEVER):
            raise refusal("it leads to a link-local, multicast or translated address")
        if address in ours or (address.is_loopback and any(each.is_loopback for each in ours)):
            raise refusal("it leads to this service's own database, broker or storage")
    return Target(url, addresses)


def own_servers(settings: Settings) -> list[tuple[str, int]]:
    database = make_url(settings.database)
    found = [(database.host, database.port or 5432)] if database.host else []
    others = [settings.broker_url.get_secret_value()] if settings.broker_url else []
    if settings.storage.startswith("s3://"):
        others += [os.environ.get(name, "") for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")]
    urls = [httpx.URL(each) for each in others if each]
    return found + [(url.host, url.port or PORTS.get(url.scheme, 0)) for url in urls]


@cache
def tls(ca_file: Path | None) -> ssl.SSLContext:
    """The public authorities, and the lab's own."""
    context = httpx.create_ssl_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def refusal(reason: str) -> PolystainError:
    return PolystainError("url_not_allowed", f"the URL is not allowed: {reason}")


def _addresses(host: str, resolver: Resolver) -> tuple[Address, ...]:
    try:
        found = [ipaddress.ip_address(host)]
    except ValueError:
        found = [ipaddress.ip_address(each) for each in resolver(host)]
    return tuple(dict.fromkeys(getattr(each, "ipv4_mapped", None) or each for each in found))
