"""Nothing phones home, and no secret is stored."""

import json
import signal
import sys
import threading
from base64 import b64encode
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.project import NMTSWEEP, Project, wait_for

# Python runs this in every process that has it on its path.
WATCHER = """
import json, os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[1] if event in ("socket.connect", "socket.sendto") else arguments
        if isinstance(address, tuple):
            host = address[0].decode() if isinstance(address[0], bytes) else address[0]
            with open(os.environ["CONNECTIONS"], "a") as log:
                print(json.dumps([" ".join(sys.orig_argv[1:6]), host]), file=log)

sys.addaudithook(watch)
"""


def test_the_product_and_its_services_connect_only_to_loopback(tmp_path, corpus):
    """In a network namespace that has nothing but loopback, so that a failure here leaks nothing."""
    with closing(Project(tmp_path, corpus)) as project:
        (tmp_path / "watcher").mkdir()
        (tmp_path / "watcher" / "sitecustomize.py").write_text(WATCHER)
        project.env |= {"PYTHONPATH": str(tmp_path / "watcher"), "CONNECTIONS": str(tmp_path / "connections")}
        for switch in ("CI", "PYTEST_CURRENT_TEST", "DO_NOT_TRACK"):  # these would hush the libraries for us
            project.env.pop(switch, None)
        isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$0" "$@"', NMTSWEEP]
        project.run("sweep", project.write_sweep(), program=isolated)

        up = project.start("up", program=isolated)
        assert "4200" in up.stdout.readline(), up.stderr.read()
        inside = ["nsenter", f"--target={up.pid}", "--user", "--net", "--preserve-credentials"]
        project.run("schedule", project.write_sweep("served", budget={"trials": 1}), program=[*inside, NMTSWEEP])
        project.run("-c", BROWSE_AND_START, program=[*inside, sys.executable, "-P"])
        wait_for(lambda: project.prefect("SELECT id FROM flow_run WHERE name = 'served' AND state_type = 'COMPLETED'"))
        up.send_signal(signal.SIGINT)
        project.finish(up)

    connections = [json.loads(line) for line in (tmp_path / "connections").read_text().splitlines()]
    assert {(program, host) for program, host in connections if host not in ("127.0.0.1", "localhost")} == set()
    for watched in ("nmtsweep sweep", "nmtsweep.services.programs worker", "nmtsweep.services.programs engines"):
        assert any(watched in program for program, _ in connections)


BROWSE_AND_START = """
import httpx, pathlib
client = httpx.Client(auth=("nmtsweep", pathlib.Path(".nmtsweep/secrets/password").read_text()), timeout=60)
for route in ("5000/", "5000/ajax-api/3.0/mlflow/ui-telemetry", "4200/ui-settings"):
    client.get(f"http://127.0.0.1:{route}")
api = "http://127.0.0.1:4200/api"
client.get(f"{api}/work_pools/nmtsweep").raise_for_status()
deployment = client.get(f"{api}/deployments/name/sweep/served").json()["id"]
client.post(f"{api}/deployments/{deployment}/create_flow_run", json={}).raise_for_status()
"""


def test_a_corpus_behind_a_password_is_read_and_the_password_stored_nowhere_else(project):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            knows = self.headers["Authorization"] == f"Basic {b64encode(b'me:hunter2').decode()}"
            return super().do_GET() if knows and self.path.endswith("?token=hunter2") else self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=project.folder / "corpus")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:hunter2@127.0.0.1:{server.server_port}/generated-train.{{lang}}?token=hunter2"
        done = project.run("sweep", project.write_sweep(data={"train": url}, budget={"trials": 1}), "--json")
        server.shutdown()
    assert json.loads(done.stdout)["directions"]["en-de"]["promoted"]
    assert "hunter2" not in done.stdout + done.stderr
    assert project.files_containing("hunter2") == []
    assert project.files_containing("generated-train"), "the search does read the stores"
