"""`make test-data`, against a stand-in that serves the local copies in their publishers' forms."""

import gzip
import json
from urllib.error import HTTPError

import pytest

from tests.public_data import APPS, CREDITS, KODCODE, LINES, fetch
from tests.servers import Handler, serving

PATHS = {"github": "/github", "hub": "/hub"}


class Files(Handler):
    def do_GET(self):
        self.send(self.server.files.get(self.path, b""), 200 if self.path in self.server.files else 404)


def rows(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


def published(folder):
    files = {}
    for name, (url, count) in LINES.items():
        content = (folder / name).read_bytes() + (b'{"a later": "row"}\n' if count else b"")
        files[url.format(**PATHS)] = gzip.compress(content) if url.endswith(".gz") else content
    for row in rows(folder / "apps/train_sample.jsonl"):
        parts = {f"{name}.json": row[name] for name in ("solutions", "input_output")}
        parts |= {"question.txt": row["question"], "starter_code.py": row["starter_code"]}
        parts["metadata.json"] = json.dumps({name: row[name] for name in ("difficulty", "url")})
        files |= {
            APPS.format(id=row["problem_id"], file=n, **PATHS): text.encode() for n, text in parts.items() if text
        }
    kodcode = [{"test_code": row.pop("test")} | row for row in rows(folder / "kodcode/sample.jsonl")]
    halves = ([{"question": "Another."}, *kodcode[:15]], kodcode[15:])
    return files | {url.format(**PATHS): half for url, half in zip(KODCODE, halves, strict=True)}


def test_it_fetches_all_that_the_tests_read_or_nothing(public_data, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving(Files) as server:
        hosts, files = {name: server.url + path for name, path in PATHS.items()}, published(public_data)
        server.files = dict(list(files.items())[:-1])
        with pytest.raises(HTTPError):
            fetch(tmp_path, hosts)
        assert not any(tmp_path.iterdir())
        server.files = files
        fetch(tmp_path, hosts)
        server.files = {}
        fetch(tmp_path, hosts)
    for name in CREDITS:
        for path in (public_data / name).glob("*.jsonl"):
            assert rows(tmp_path / name / path.name) == rows(path)
    assert "kodcode: Xu et al. 2025. Licence: CC BY-NC 4.0." in (tmp_path / "LICENCES.txt").read_text()
