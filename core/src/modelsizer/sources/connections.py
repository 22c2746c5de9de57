"""Kept-alive connections, direct or through the proxy that the environment names."""

import ssl
import urllib.request
from threading import Lock
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from modelsizer.errors import NetworkError
from modelsizer.sources.settings import Settings


class Connections:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pools: dict[tuple[str, str], urllib3.PoolManager] = {}
        self._tls: ssl.SSLContext | None = None
        self._lock = Lock()

    def get(self, url: str, headers: dict[str, str]) -> urllib3.BaseHTTPResponse:
        """One request, with its body unread. Neither redirects nor failures are followed up."""
        scheme, host = urlsplit(url)[:2]
        with self._lock:
            if (scheme, host) not in self._pools:
                self._pools[scheme, host] = self._pool(scheme, host)
        return self._pools[scheme, host].urlopen("GET", url, headers=headers, redirect=False, preload_content=False)

    def _pool(self, scheme: str, host: str) -> urllib3.PoolManager:
        if scheme == "https" and self._tls is None:
            self._tls = ssl.create_default_context()  # shared, as loading the certificates takes longer than a request
        jobs, seconds = self._settings.jobs, self._settings.timeout_seconds
        options: dict[str, Any] = {"maxsize": jobs, "timeout": seconds, "retries": False, "ssl_context": self._tls}
        proxies = urllib.request.getproxies()
        proxy = proxies.get(scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(host):
            return urllib3.PoolManager(**options)
        address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if address.scheme not in ("http", "https"):
            raise NetworkError(f"A {address.scheme} proxy is not supported. Set HTTPS_PROXY to an HTTP proxy.")
        login = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
        return urllib3.ProxyManager(address.url, proxy_headers=login, **options)
