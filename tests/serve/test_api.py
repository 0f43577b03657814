import io
import json
import mimetypes
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import av
import numpy as np
import pytest
import uvicorn
from PIL import Image
from support.media import frame_number
from support.server import TOKEN, running, serving
from support.synthetic import CONDITIONS, OBJECTS

import dhd


@pytest.mark.parametrize(
    ("request_", "command"),
    [
        ("search?text=opening+the+door", ["opening the door"]),
        (
            "search?object=lemno&top=3&where=split=val&where=split=test&exact=true",
            "--object lemno --top 3 --where split=val --where split=test --exact",
        ),
        ("search?like-row=5", "--like-row 5"),
        (
            "predict?row=0&row=9&top=2&add-object=lemno",
            "--row 0 --row 9 --top 2 --add-object lemno",
        ),
        ("predict?where=path=a.mp4&condition=open", "--where path=a.mp4 --condition open"),
    ],
)
def test_a_reply_is_what_the_command_prints(client, cli, run, request_, command):
    words = command.split() if isinstance(command, str) else command
    printed = cli(request_.partition("?")[0], run, *words, "--json", "--device", "cpu").stdout
    assert client.json(f"/api/{request_}") == json.loads(printed) != []


def test_replies_about_a_timeline(cli, run, timeline, media, file):
    def printed(*words):
        return json.loads(cli(*words, "--json", "--device", "cpu").stdout)

    with serving(timeline, labels=file) as client:
        like = ("--like", media / "a.mp4", "--start", 4, "--end", 8)
        assert client.json("/api/search?like-row=0&start=0:04&end=8") == printed(
            "search", timeline, *like
        )
        assert "needs a trained run" in client.json("/api/predict?row=0", status=400)["error"]
        start, end, score = max(
            client.json("/page/videos/1/scores?text=peel+lemon"), key=lambda p: p[2]
        )
        (hit,) = client.json("/api/search?text=peel+lemon&where=path=b.avi&top=1")
        assert start < 12 < end and score == pytest.approx(hit["score"], abs=1e-4)
    with serving(run, cache=timeline, labels=file) as client:
        spans = printed("predict", run, "--cache", timeline, "--min-score=-inf", "--length", 4)
        assert client.json("/api/predict?timeline=true&min-score=-inf&length=4") == spans != []
        wanted = [span for span in spans if span["row"] == 1]
        for span in wanted:  # some CPUs round a window's score by its place in the batch
            span["predictions"] = [pytest.approx(pair, abs=1e-5) for pair in span["predictions"]]
        assert client.json("/api/predict?where=path=b.avi&min-score=-inf&length=4") == wanted != []
        (hit,) = client.json("/api/search?text=peel+lemon&length=4&top=1")
        points = client.json("/page/videos/1/scores?text=peel+lemon&length=4")
        assert hit["score"] in [pytest.approx(score, abs=1e-4) for *_, score in points]


@pytest.mark.parametrize("query", ["text=peeling", "condition=peel&object=lemno", "like-row=9"])
def test_a_videos_scores_are_those_of_the_search(client, query):
    hits = client.json(f"/api/search?{query}&where=path=a.mp4&top=30")
    points = client.json(f"/page/videos/4/scores?{query}")
    wanted = sorted([hit["start"], hit["end"], hit["score"]] for hit in hits)
    np.testing.assert_allclose(points, wanted, atol=1e-4)


def test_twenty_clients_get_their_own_answers(client, run):
    loaded = dhd.Run.load(run, device="cpu")
    pairs = [(c, o) for c in CONDITIONS for o in (*OBJECTS, "lemno")]
    wanted = {
        f"condition={c}&object={o}": loaded.search(condition=c, object=o, top=3) for c, o in pairs
    } | {f"like-row={row}": loaded.search(like=row, top=3) for row in range(25)}
    with ThreadPoolExecutor(20) as pool:
        found = pool.map(lambda query: client.json(f"/api/search?top=3&{query}"), wanted)
    assert list(found) == [[asdict(hit) for hit in hits] for hits in wanted.values()]


def test_a_search_does_not_check_the_cache_again(client, monkeypatch):
    hits = client.json("/api/search?like-row=5")
    monkeypatch.delattr(dhd.FeatureCache, "holds_any")
    assert client.json("/api/search?like-row=5") == hits


def test_bad_requests_get_a_4xx_that_names_the_cause(client):
    edit = {"row": 4, "condition": "open", "object": "door"}
    gets = {
        "/api/search": (400, "empty"),
        "/api/search?text=%20": (400, "empty"),
        "/api/search?text=" + "a" * 501: (422, "500 characters"),
        "/api/search?text=" + "a" * 40_000: (414, "32,768 bytes"),
        "/api/search?text=%ff%00": (400, "phrase|embedding"),
        "/api/search?text=open&top=0": (422, "top"),
        "/api/search?text=open&top=1000000000": (422, "top"),
        "/api/search?text=open&text=peel": (400, "one value"),
        "/api/search?text=open&length=nan": (422, "length"),
        "/api/search?text=open&where=split": (400, "COLUMN=VALUE"),
        "/api/search?text=open&where=spilt=val": (400, "Did you mean 'split'"),
        f"/api/search?text={__file__}": (422, "not the path"),
        "/api/predict?row=0&add-object=no/such.txt": (422, "not the path"),
        "/api/search?like=a.mp4": (422, "no parameter 'like'"),
        "/api/search?like_row=1": (422, "no parameter 'like_row'"),
        "/api/search?like-row=99999": (400, "no row"),
        "/api/search?like-row=" + "9" * 30: (422, "like-row"),
        "/api/search?like-row=4&start=soon": (422, "not a time"),
        "/api/predict": (400, "row or where"),
        "/api/predict?row=-1": (422, "row"),
        "/api/predict?row=0&feasibility=pairs.txt": (422, "compcos"),
        "/api/predict?where=split=train&top=1000": (400, "over the limit"),
        "/api/predict?timeline=true": (400, "not a timeline"),
        "/api/predict?row=0&model=retrained": (404, "Train"),
        "/api/nothing": (404, "/api"),
        "/page/videos/4/scores": (400, "empty"),
        "/media/-1/file": (404, "no row"),
        "/media/a.mp4/file": (422, "row"),
        "/media/2/picture": (404, "gone.mp4"),
        "/media/3/file": (400, "Cannot read"),
        "/media/4/span?start=0&end=31": (400, "30 s"),
        "/media/4/span?start=90&end=91": (400, "outside the video"),
        "/static/%2e%2e/app.py": (404, "Not Found"),
    }
    posts = [
        ("", 422, "body"),
        ("{", 422, "not valid JSON"),
        ("[" * 100_000, 400, "body"),
        ({"edits": []}, 422, "edits"),
        ({"edits": [edit | {"path": "other.mp4"}]}, 422, "path"),
        ({"edits": [edit | {"condition": " "}]}, 400, "empty"),
        ({"edits": [edit | {"condition": "x"}]}, 400, "encoder"),
        ({"edits": [edit | {"key": "old"}]}, 409, "Reload"),
        ({"edits": [edit | {"id": "gone"}]}, 409, "changed elsewhere"),
    ]
    cases = [(path, None, *wanted) for path, wanted in gets.items()]
    for path, body, status, cause in cases + [("/page/labels", *case) for case in posts]:
        assert re.search(cause, client.json(path, body, status=status)["error"]), path[:80]
    client.json("/page/labels", "", {"Content-Length": str(1 << 30)}, status=413)
    client.json("/page/labels", "", {"Transfer-Encoding": "chunked"}, status=411)


def test_other_sites_are_refused(client):
    path = "/api/search?text=open"
    for headers in (
        {"Host": f"rebound.example:{client.port}"},
        {"Host": "["},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://127.0.0.1:1", "Host": f"localhost:{client.port}"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "video"},
    ):
        client.json(path, headers=headers, status=403)
    client.json(path, headers={"Host": "localhost:9000", "Origin": "http://localhost:9000"})
    client.json(path, headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})


@pytest.mark.parametrize("flags", [(), ("--host", "0.0.0.0"), ("--allow-host", "lab.example")])
def test_the_command_always_demands_a_token(cli, run, monkeypatch, flags):
    serve, token = uvicorn.Server.run, TOKEN
    monkeypatch.setattr("dhd.cli.serve.secrets.token_urlsafe", lambda size: token)
    stranger = {"Authorization": ""}

    def visit(server, sockets):
        assert sockets[0].getsockname()[0] == ("0.0.0.0" if "--host" in flags else "127.0.0.1")
        with running(server, *sockets, lambda sockets: serve(server, sockets)) as client:
            for path in ("/", "/api/search?text=open", "/media/4/file", "/?token=wrong"):
                assert client.send(path, headers=stranger).status == 401
            entry = client.send(f"/?token={token}&text=open", headers=stranger)
            assert entry.getheader("Location") == "./?text=open"
            cookie = stranger | {"Cookie": entry.getheader("Set-Cookie").partition(";")[0]}
            client.json("/page/state")
            host = {"Host": f"lab.example:{client.port}"}
            named = client.send("/page/state", headers=cookie | host)
            assert named.status == (200 if "--allow-host" in flags else 403)

    monkeypatch.setattr(uvicorn.Server, "run", visit)
    printed = cli("serve", run, "--port", 0, "--device", "cpu", *flags).stdout
    assert re.match(rf"Open http://\S+:\d+/[?]token={token}\n", printed)


def test_scripts_have_their_type_whatever_the_system_says(clips, file, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")  # as in Windows' registry
    with serving(clips, labels=file) as client:
        assert "text/javascript" in client.send("/static/main.js").getheader("Content-Type")


def test_the_command_names_what_keeps_it_from_starting(cli, run, clips):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in cli("serve", run, "--port", taken.getsockname()[1], fails=True).stderr
    for words, cause in (
        ([run, "--labels", "labels.xlsx"], ".csv"),
        ([run, "--token", "short"], "16"),
        ([clips, "--cache", clips], "needs a trained run"),
    ):
        assert cause in cli("serve", *words, "--port", 0, fails=True).stderr


def test_media_come_by_row(client, media):
    def shown(path):
        return frame_number(Image.open(io.BytesIO(client.send(path).body)))

    kinds = [client.json(f"/media/{row}")["kind"] for row in (0, 1, 2, 4)]
    assert kinds == ["image", "frames", "missing", "video"]
    assert [shown(f"/media/{row}/picture") for row in (0, 1)] == [7, 7]
    assert shown("/media/34/picture?start=12&end=12.5") == 122
    part = client.send("/media/4/file", headers={"Range": "bytes=10-19"})
    assert (part.status, part.body) == (206, (media / "a.mp4").read_bytes()[10:20])
    assert client.json("/media/34") == {"kind": "video", "seconds": 30, "type": None}
    with av.open(io.BytesIO(client.send("/media/34/span?start=12&end=13").body)) as span:
        assert span.streams.video[0].codec_context.name == "h264"
        numbers = [frame_number(frame.to_image()) for frame in span.decode(video=0)]
    assert numbers == list(range(120, 130))


def test_a_cache_forgets_the_sentences_of_old_queries(clips, monkeypatch):
    asked = []

    def embed(identity, kind, texts, device):
        asked.extend(texts)
        return np.ones((len(texts), identity.text_dim), np.float32)

    monkeypatch.setattr("dhd.encoders.stored.embed_text", embed)
    cache = dhd.FeatureCache(clips)
    for text in (*range(200), 199, 0, "door"):
        cache.embed_text("object", [str(text)])
    assert asked == [*map(str, range(200)), "0"]
