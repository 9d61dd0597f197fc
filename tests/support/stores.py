"""Stores on 127.0.0.1: moto's S3, and as much of the Hugging Face Hub as its driver needs to read."""

import hashlib
import json
import logging
import os
import re
import threading
from collections import Counter
from contextlib import contextmanager

from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

SECRET = "dummy-secret-that-must-not-be-shown"
_DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@contextmanager
def serving(app):
    """The address of a server that runs during the block."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def s3_environment(address):
    """With less than this, a client would ask a cloud's metadata address for what it lacks."""
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": address,
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
    }


class S3:
    """It lists `page` keys at a time, refuses the requests that `refuses` picks, and counts them all."""

    def __init__(self, page=3):
        from moto.moto_server.werkzeug_app import create_backend_app

        self.page, self.refuses, self.requests = page, lambda request: False, Counter()
        self._moto, self._one_at_a_time = create_backend_app("s3"), threading.Lock()

    def __call__(self, environ, start):
        request = Request(environ)
        if self.refuses(request):
            request.get_data()
            return Response(_DENIED, 403, content_type="application/xml")(environ, start)
        with self._one_at_a_time:
            listing = "list-type" in request.args
            self.requests["LIST" if listing else request.method] += 1
            if listing and "max-keys" not in request.args:
                environ["QUERY_STRING"] += f"&max-keys={self.page}"
            return list(self._moto(environ, start))


def hub(repository, folder):
    """A Hub whose one data set has the files of a folder."""

    def entry(path):
        kind, content = ("directory", b"") if path.is_dir() else ("file", path.read_bytes())
        name = path.relative_to(folder).as_posix()
        return {"type": kind, "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}

    def as_json(content):
        return Response(json.dumps(content), content_type="application/json")

    @Request.application
    def app(request):
        api = f"/api/datasets/{repository}"
        if request.path in (api, f"{api}/revision/main"):
            return as_json({"id": repository})
        if (asked := re.fullmatch(f"{api}/tree/main/?(.*)", request.path)) and (folder / asked[1]).is_dir():
            pattern = "**/*" if request.args.get("recursive", "").lower() == "true" else "*"
            return as_json(list(map(entry, sorted((folder / asked[1]).glob(pattern)))))
        if request.path == f"{api}/paths-info/main":
            return as_json(
                [entry(folder / p) for p in request.form.getlist("paths") if (folder / p).exists()]
            )
        asked = re.fullmatch(f"/datasets/{repository}/resolve/main/(.*)", request.path)
        if asked and (folder / asked[1]).is_file():
            content = (folder / asked[1]).read_bytes()
            return Response(content).make_conditional(request, True, len(content))
        missing = "EntryNotFound" if repository in request.path else "RepoNotFound"
        return Response("", 404, {"X-Error-Code": missing})

    return app
