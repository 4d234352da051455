import json
import re
import socket
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from histobench import InputError
from histobench.review.app import make_app
from histobench.review.serve import check_exposure
from histobench.review.store import Project

MF, HN = "mitosis", "hard-negative"


def test_every_data_route_needs_a_token(study):
    project = study()
    routes = [(path, next(iter(verbs))) for path, verbs in project.client.app.openapi()["paths"].items()]
    data = [(re.sub(r"\{\w+\}", "1", path), verb) for path, verb in routes if path not in ("/", "/static/{name}")]
    assert len(data) == 8
    token = project.tokens["reader-a"]
    for path, verb in data:
        for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {token[:-1]}".encode() + b"\xe9"}):
            assert project.client.request(verb, f"{path}?token={token}", headers=headers).status_code == 401
    assert {project.client.get(path).status_code for path in ("/docs", "/openapi.json")} == {404}


def test_a_revoked_link_stops_at_once_and_the_work_stays(study, spots, cli):
    project = study(dict.fromkeys(spots[:2], MF))
    old = project["reader-b"]
    old.judge(HN, 1)
    vote = old.body("vote", label=MF)
    project.tokens["reader-b"] = cli("review", "revoke", project.path, "reader-b", "--json").json["token"]
    assert (old.get("state").status_code, old.post(vote).status_code) == (401, 401)
    assert project["reader-b"].state["task"]["done"] == 1 and project["reader-a"].state["stage"] == "read"
    assert "It has: reader-a, reader-b" in cli("review", "revoke", project.path, "nobody").err


def test_a_reader_cannot_act_as_another(study, spots):
    project = study(dict.fromkeys(spots[:2], MF), readers=["a", "b", "c"], panel=["d"])
    vote = project["b"].body("vote", label=HN)
    assert project["c"].post(vote | {"reader": "b"}).status_code == 422
    assert [project[name].post(vote).status_code for name in "acd"] == [403, 200, 403]
    assert project.sql("SELECT reader FROM votes WHERE step = 2") == [(3,)]
    assert project["b"].post(vote).json()["task"]["done"] == 1  # c's use of the request's name does not swallow it

    project = study(protocol="independent")
    project["reader-a"].mark(spots[0], MF, "same-name")
    project["reader-b"].mark(spots[0], None, "same-name")
    assert project.sql("SELECT reader, label FROM standing_marks") == [(1, MF)]


def test_only_the_projects_images_and_the_apps_files_are_served(study):
    project = study()
    reader = project["reader-a"]
    assert reader.get("steps/1/images/1/tiles/0/0/0").status_code == 200
    for image in ("2", "-1", "a.png", "..%2Fimages.csv", "9" * 30):
        assert reader.get(f"steps/1/images/{image}/tiles/0/0/0").status_code in (404, 422)
    for name in ("..%2Fschema.sql", "%2E%2E", "..%5Capp.py", "study.review"):
        assert project.client.get(f"/static/{name}").status_code == 404
    assert project["reader-b"].get("steps/1/images/0/tiles/0/0/0").status_code == 403


def test_an_image_that_was_replaced_is_not_shown_in_its_place(study, tmp_path, caplog):
    Image.new("RGB", (200, 200), "purple").save(tmp_path / "c.png")
    (tmp_path / "c.csv").write_text("image\nc.png\n")
    reader = study(images=tmp_path / "c.csv")["reader-a"]
    Image.new("RGB", (100, 100), "purple").save(tmp_path / "c.png")
    answer = reader.get("steps/1/images/0/tiles/0/0/0")
    assert answer.status_code == 503 and "c.png" not in answer.text and "c.png is no longer" in caplog.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
    ],
)
def test_requests_from_other_sites_are_refused_even_with_a_token(study, spots, headers):
    project = study({spots[0]: MF})
    reader = project["reader-b"]
    vote = reader.body("vote", label=HN)
    reader.headers |= headers
    answers = [reader.get("state"), reader.post(vote), project.client.options("/api/v1/actions", headers=headers)]
    assert [(r.status_code, "access-control-allow-origin" in r.headers) for r in answers] == [(403, False)] * 3
    assert project["reader-b"].state["task"]["done"] == 0


def test_a_link_opens_from_webmail_and_through_the_named_proxy(study):
    project = study()
    page = project.client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert page.status_code == 200 and "frame-ancestors 'none'" in page.headers["content-security-policy"]
    client = TestClient(make_app(Project(project.path), "https://lab.example/review"), base_url="http://127.0.0.1")
    for host in ("lab.example", "127.0.0.1:8765"):
        headers = project["reader-a"].headers | {"Host": host, "Origin": "https://lab.example"}
        assert client.get("/api/v1/state", headers=headers).status_code == 200


def test_malformed_actions_are_refused_and_store_nothing(study):
    project = study()
    reader = project["reader-a"]
    good = reader.body("mark", mark="m", image=0, x=5, y=5, label=MF)
    changes = [{"x": float("nan")}, {"x": 257}, {"y": "5"}, {"image": 2}, {"image": 10**30}, {"label": "other"}]
    changes += [{"label": "\ud800"}, {"mark": "'; --"}, {"action": "drop"}, {"mark": "m" * 5000}]
    headers = reader.headers | {"Content-Type": "application/json"}
    bodies = ["{", "[]", *(json.dumps(good | change) for change in changes)]
    statuses = [project.client.post("/api/v1/actions", content=body, headers=headers).status_code for body in bodies]
    assert statuses == [422] * 11 + [413]
    assert project.sql("SELECT * FROM marks") == project.sql("SELECT * FROM actions") == []
    assert reader.post(good).status_code == 200


def test_the_server_listens_on_loopback_without_pytorch_and_prints_private_links(study, tmp_path):
    project = study()
    script = """
import sys, uvicorn
from histobench.cli import main
uvicorn.Server.run = lambda self, sockets: print("listening on", sockets[0].getsockname()[0])
for command in (["serve", sys.argv[1], "--port", "0"], ["status", sys.argv[1]], ["export", sys.argv[1], "--out", "x"]):
    try:
        main(["review", *command])
    except SystemExit:
        pass
print("torch" in sys.modules)
"""
    out = subprocess.check_output([sys.executable, "-c", script, project.path], cwd=tmp_path, text=True)
    assert "listening on 127.0.0.1\n" in out and out.endswith("False\n")
    assert dict(re.findall(r"(\S+)  http://127\.0\.0\.1:\d+/#(\w{32})", out)) == project.tokens
    assert len(set(project.tokens.values())) == 2 and project.path.stat().st_mode & 0o077 == 0


def test_opening_to_a_network_takes_an_address_and_warns_without_a_certificate(caplog):
    with pytest.raises(InputError, match="--url"):
        check_exposure("0.0.0.0", None, encrypted=True)
    check_exposure("0.0.0.0", "https://lab.example", encrypted=True)
    check_exposure("::1", None, encrypted=False)
    assert not caplog.text
    check_exposure("0.0.0.0", "http://lab.example", encrypted=False)
    assert "unencrypted" in caplog.text


def test_a_server_that_cannot_start_says_why_and_prints_no_link(study, cli, table):
    project = study()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        problems = {
            "Cannot listen": ["--port", taken.getsockname()[1]],
            "--url takes": ["--url", "lab.example"],
            "PEM certificate": ["--port", 0, "--certificate", table],
        }
        for message, options in problems.items():
            outcome = cli("review", "serve", project.path, *options)
            assert (outcome.status, outcome.out) == (2, "") and message in outcome.err
