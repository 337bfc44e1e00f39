"""Sockets are bound before a server starts, so that a taken port shows at once."""

import os
import socket
from contextlib import suppress
from ipaddress import ip_address

from nmt_core.errors import InputError


def listen(port: int, option: str = "", host: str = "127.0.0.1") -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such address"
        raise InputError(f"port {port} is not free to use on {host} ({cause}). Choose another with {option}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or every small answer waits 40 ms
    return listener


def address(listener: socket.socket, name: str = "") -> str:
    """By the `name` that it was bound to, if given. Every interface goes by this machine's name."""
    host, port, *_ = listener.getsockname()
    if name:
        host = socket.gethostname() if ip_address(host).is_unspecified else name
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
