"""Run the app."""

import contextlib
import ipaddress
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn

from histobench.errors import InputError
from histobench.progress import log
from histobench.review.access import tokens
from histobench.review.app import make_app
from histobench.review.images import relink, require_files, stored_images
from histobench.review.settings import check_range
from histobench.review.store import Project


def _print_links(links: dict[str, str]) -> None:
    width = max(map(len, links))
    lines = (f"  {name:<{width}}  {link}" for name, link in links.items())
    print(
        "Give each reader their own link, and nobody else's:", *lines, "Ctrl-C stops the server.", sep="\n", flush=True
    )


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        fits = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        fits = False
    if not fits or "#" in url or "?" in url:
        raise InputError(f"--url takes the address that readers type, such as https://name:8765, not {url}.")


def check_exposure(host: str, url: str | None, *, encrypted: bool) -> None:
    """Refuse a `host` that opens the server to a network without a `url`, and warn if that is not encrypted."""
    if url is not None:
        _check_url(url)
    try:
        local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    if not local and url is None:
        raise InputError(f"--host {host} opens the project to a network. Give the address that readers use with --url.")
    if not local and not encrypted:
        log.warning("Without --certificate, links, images and votes cross the network unencrypted.")


def _listen(host: str, port: int) -> socket.socket:
    check_range("--port", port, 0, 65535)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. See --port and --host.") from error
    # asyncio sets this only on sockets of its own making. Without it, each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_review(
    project: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8765,
    url: str | None = None,
    certificate: str | Path | None = None,
    key: str | Path | None = None,
    images: str | Path | None = None,
    on_ready: Callable[[dict[str, str]], None] = _print_links,
) -> None:
    """Serve the app until interrupted.

    Args:
        project: The project file.
        host: The address to listen on.
        port: The port to listen on. 0 takes any free one.
        url: The address that readers use, if it is another.
        certificate: A PEM certificate, to serve HTTPS.
        key: The certificate's private key.
        images: The image table, if the images have moved.
        on_ready: Is called with each reader's link, by name, once the server listens.

    Example:
        >>> serve_review("study.review", port=8765)  # doctest: +SKIP
    """
    opened = Project(project)
    if key and not certificate:
        raise InputError("--key goes with --certificate.")
    check_exposure(host, url, encrypted=certificate is not None)
    if images is not None:
        relink(opened, Path(images))
    require_files(stored_images(opened), every=False)
    with _listen(host, port) as listener:
        name = f"[{host}]" if ":" in host else host
        url = url or f"{'https' if certificate else 'http'}://{name}:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            make_app(opened, url),
            log_level="warning",
            ws="none",
            lifespan="off",
            server_header=False,
            timeout_graceful_shutdown=5,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        try:
            config.load()
        except (ssl.SSLError, OSError) as error:
            raise InputError(f"{certificate} and its --key cannot be used as a PEM certificate: {error}.") from error
        on_ready({reader: f"{url.rstrip('/')}/#{token}" for reader, token in tokens(opened).items()})
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
