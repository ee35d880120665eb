"""Who may use the dashboard: whoever has the password, and never another site's page."""

from hmac import compare_digest
from urllib.parse import urlsplit

from flask import Flask, Response, request

LOCAL_NAMES = ("127.0.0.1", "localhost", "::1")

# Only our own files may load or run, and no other site may show our buttons in a frame.
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"


def guard(app: Flask, password: str) -> None:
    @app.before_request
    def check() -> Response | None:
        if _comes_from_another_site():
            return _refusal("This request comes from another site.")
        # Another site can point its own name at this machine, and would then count as this site.
        if not password and urlsplit(request.host_url).hostname not in LOCAL_NAMES:
            return _refusal("To use any name but localhost, set KUBESHARD_DASHBOARD_PASSWORD.")
        given = (request.authorization and request.authorization.password) or ""
        if password and not compare_digest(given.encode(), password.encode()):
            return Response("", 401, {"WWW-Authenticate": 'Basic realm="kubeshard"'})
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = _POLICY
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _comes_from_another_site() -> bool:
    """Another site's page can make the browser send requests here, with a remembered password.

    A link from there is fine, since a GET changes nothing. Browsers say where a request comes from
    in `Sec-Fetch-Site`, which stays true behind a proxy that changes `Host`. Over plain HTTP they
    send only `Origin`.
    """
    if request.method == "GET" and not request.origin:
        return False
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    return bool(request.origin) and str(request.origin).partition("://")[2] != request.host


def _refusal(text: str) -> Response:
    return Response(text, 403, mimetype="text/plain")
