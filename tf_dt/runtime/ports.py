"""The rule for servers that have no authentication and cannot listen on loopback alone."""

import socket

from tf_dt.errors import InputError


def require_open_port(server: str, asked: bool) -> None:
    if not asked:
        raise InputError(
            f"{server} has no authentication and listens on every interface of this machine, so "
            "anyone who can reach it can use it. Put the machine behind a firewall, and then pass "
            "--open-port (in Python, open_port=True)."
        )


def require_free(port: int) -> None:
    """gRPC would share the port with another of its servers, and each would get some calls."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError as error:
            raise InputError(f"Cannot serve on port {port}: {error.strerror}.") from error
