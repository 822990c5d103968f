"""The listening socket and the server loop."""

import errno
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError

SHUTDOWN_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Address:
    family: socket.AddressFamily
    ip: str
    port: int

    @property
    def host(self) -> str:
        """As written in a URL."""
        return f"[{self.ip}]" if self.family == socket.AF_INET6 else self.ip


def resolve_address(host: str, port: int) -> Address:
    """Resolved once, so the address that is checked is the address that is bound."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket_address = socket.getaddrinfo(host or None, port, family, flags=socket.AI_PASSIVE)[0][4]
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot resolve --host '{host}': {error}.") from None
    return Address(family, str(socket_address[0]), port)


def check_authentication(address: Address, token: str | None, no_auth: bool) -> None:
    if not (token or no_auth or ip_address(address.ip).is_loopback):
        raise UsageError(
            f"{address.ip} is not a loopback address and PROMM_TOKEN is unset or empty, so the server would accept "
            "any client. Set PROMM_TOKEN, or pass --no-auth."
        )


def run_server(app: ASGIApp, address: Address) -> None:
    with open_listener(address) as listener:
        progress.note(f"Serving on http://{address.host}:{listener.getsockname()[1]} (see /docs).")
        run_until_stopped(create_server(app), listener)


def open_listener(address: Address) -> socket.socket:
    try:
        listener = socket.create_server((address.ip, address.port), family=address.family)
    except OSError as error:
        option = "--host" if error.errno == errno.EADDRNOTAVAIL else "--port"
        raise PrommError(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}. Choose another {option}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(app: ASGIApp) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS))


def run_until_stopped(server: uvicorn.Server, listener: socket.socket) -> None:
    """Serve until SIGTERM, Ctrl-C or `server.should_exit`, then finish the requests in flight."""
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again after its shutdown
        server.run([listener])
