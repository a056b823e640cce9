"""pm-report's pages, read as a browser reads them."""

import re
import shutil
from html.parser import HTMLParser

import pytest

from tests.pack.stores import ingest, rows, snapshot, texts

HOSTILE = '<script>alert("1")&amp;\'%n'
CHARTS = ["Training loss", "Validation loss", "Learning rate", "Gradient norm", "Tokens per second"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.charts = set(), [], {}
        self.source = path.read_text()
        self.feed(self.source)
        assert not self.tags & {"script", "link", "img", "iframe", "a"}
        assert not re.search(r"url\(|@import|\b-?(nan|inf)\b", self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        attributes = dict(attrs)
        if tag == "svg":
            self.shapes = self.charts[attributes["aria-label"]] = []
        elif tag in ("polyline", "polygon"):
            points = [tuple(map(float, point.split(","))) for point in attributes["points"].split()]
            assert all(0 <= x <= 532 and 0 <= y <= 236 for x, y in points)
            self.shapes.append(points)
        elif attributes.get("class") == "bar c0":
            self.shapes.append(float(attributes["height"]))

    def handle_data(self, data):
        self.texts.append(data)


def report(pm, *inputs):
    pm("report", "-o", "page.html", *inputs)
    return Page(pm.folder / "page.html")


@pytest.fixture(scope="module")
def trained(session_pm):
    corpus = ingest(session_pm, texts(1, 60), name="reported")
    session_pm("pack", "-o", "reported-packs.db", "--length", 64, "--val", 0.2, corpus)
    options = ("--model", "tiny", "--steps", 6, "--eval-every", 3, "--profile", "--device", "cpu")
    session_pm("train", "-o", "reported-run", *options, "reported-packs.db")
    return session_pm.folder / "reported-run/run.db"


@pytest.fixture
def run(pm, trained):
    (pm.folder / "run").mkdir()
    shutil.copy(trained, pm.folder / "run")
    return "run/run.db"


def test_a_run_is_drawn_to_scale(pm, run):
    page = report(pm, "run")
    assert list(page.charts)[:5] == CHARTS
    [line] = page.charts["Training loss"]
    losses = [loss for (loss,) in rows(pm, run, "SELECT loss FROM steps ORDER BY step")]
    scale = (line[-1][1] - line[0][1]) / (losses[-1] - losses[0])
    assert scale < 0
    assert [y for _, y in line] == pytest.approx(
        [line[0][1] + scale * (loss - losses[0]) for loss in losses], abs=0.2
    )
    [(best, operator)] = rows(pm, run, "SELECT min(loss), min(operator) FROM evals, profile")
    assert {f"{best:.4g}", operator, "finished"} <= set(page.texts)
    assert "prefers-color-scheme: dark" in page.source


def test_runs_are_overlaid_and_names_stay_text(pm, run):
    shutil.copytree(pm.folder / "run", pm.folder / HOSTILE)
    rows(
        pm,
        f"{HOSTILE}/run.db",
        "INSERT INTO meta VALUES (?1, ?1 || x'ff'), ('empty', NULL)",
        HOSTILE,
    )
    rows(pm, f"{HOSTILE}/run.db", "UPDATE meta SET value = ? WHERE key = 'state'", HOSTILE)
    rows(pm, f"{HOSTILE}/run.db", "INSERT INTO profile VALUES (?, 1, 0, 7, 1, 1)", HOSTILE)
    page = report(pm, "run", HOSTILE)
    assert [len(page.charts[title]) for title in CHARTS] == [2] * 5
    assert HOSTILE in page.texts and HOSTILE + "\ufffd" in page.texts
    assert HOSTILE in report(pm, HOSTILE, "--force").texts


def test_a_long_run_stays_small_and_keeps_its_spike(pm, run):
    rows(pm, run, "DELETE FROM steps")
    sql = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100001)
             INSERT INTO steps (step, loss, lr, grad_norm, tokens, seconds, micro_batches,
                                busiest_rank_tokens, targets, epoch, skipped)
             SELECT i, iif(i = 777, 10, 2), 0, NULL, 1, 0, 1, 1, 1, 1, i = 5 FROM n"""
    rows(pm, run, sql)
    page = report(pm, "run")
    band, line = page.charts["Training loss"]
    assert len(page.source) < 200_000 and len(line) <= 400
    assert min(y for _, y in band) < min(y for _, y in line) - 150
    assert "Gradient norm" not in page.charts
    assert "skipped 1 of its steps" in page.source


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM steps",
        "DELETE FROM steps WHERE step > 1",
        "UPDATE steps SET loss = 9e999, grad_norm = iif(step = 2, 1e30, 1e-30), lr = -1",
        "UPDATE steps SET loss = 1e-320 * step, step = -step, seconds = 9e999",
    ],
)
def test_odd_runs_still_give_a_page(pm, run, sql):
    rows(pm, run, sql)
    assert "Validation loss" in report(pm, run).charts


@pytest.mark.parametrize("kind", ["corpus", "packs"])
def test_a_store(pm, kind):
    corpus = ingest(pm, ["a", "b", "c", "d", "ee"], name=HOSTILE)
    pm("pack", "-o", "packs.db", "--length", 4, corpus)
    page = report(pm, corpus if kind == "corpus" else "packs.db")
    twos, threes = page.charts["Document lengths"]
    assert twos == pytest.approx(4 * threes, abs=0.5)
    assert f"{HOSTILE}.jsonl" in page.texts
    assert ("Fill: room left in a pack" in page.charts) == (kind == "packs")


def test_only_a_report_of_the_same_inputs_is_replaced(pm, run):
    corpus = ingest(pm, ["a"])
    report(pm, "run")
    before = snapshot(pm.folder)
    assert "up to date" in pm("report", "-o", "page.html", "run").stderr
    assert "--force" in pm.fails("report", "-o", "page.html", corpus)
    assert "--force" in pm.fails("report", "-o", "corpus.jsonl", "run")
    assert "this is a store" in pm.fails("report", "-o", run, "--force", "run")
    assert "only runs are overlaid" in pm.fails("report", "run", corpus, status=2)
    assert "holds no run.db" in pm.fails("report", ".")
    assert snapshot(pm.folder) == before
    rows(pm, run, "UPDATE meta SET value = 'stopped' WHERE key = 'state'")
    assert "stopped" in report(pm, "run").texts


def test_charts_can_go_by_tokens_and_a_branch_goes_on_from_its_parent(pm, run):
    rows(pm, run, "UPDATE steps SET tokens = step * 100")
    shutil.copytree(pm.folder / "run", pm.folder / "branch")
    rows(pm, "branch/run.db", "DELETE FROM steps WHERE step <= 2")
    rows(pm, "branch/run.db", "INSERT INTO meta VALUES ('from_tokens', '300')")
    page = report(pm, "--by", "tokens", "run", "branch")
    whole, branch = ([x for x, _ in line] for line in page.charts["Training loss"])
    assert [(x - 46) / 470 * 2100 for x in whole] == pytest.approx(
        [100, 300, 600, 1000, 1500, 2100], abs=1
    )
    assert branch == whole[2:] and "by tokens" in page.texts
    assert [x for x, _ in page.charts["Validation loss"][0]] == [whole[2], whole[5]]


def test_different_validation_sets_are_not_overlaid_as_equals(pm, run):
    shutil.copytree(pm.folder / "run", pm.folder / "other")
    assert "different validation sets" not in report(pm, "run", "other").source
    rows(pm, "other/run.db", "UPDATE meta SET value = 'abc' WHERE key = 'val_fingerprints'")
    card = report(pm, "run", "other").source.split("<h2>Validation loss")[1].split("</section>")[0]
    assert "different validation sets" in card


def test_each_validation_store_has_a_chart_up_to_a_dozen(pm, run):
    assert not any(" on " in title for title in report(pm, "run").charts)
    rows(pm, run, "INSERT INTO source_evals VALUES (3, ?1, 1, 5), (6, ?1, 9, 5)", HOSTILE)
    [(first, last)] = report(pm, "run").charts[f"Validation loss on {HOSTILE}"]
    assert first[1] > last[1]
    rows(
        pm,
        run,
        "INSERT INTO source_evals SELECT 3, 's' || a.step || b.step, 1, 1 FROM steps a, steps b",
    )
    page = report(pm, "run")
    assert (
        sum(" on " in title for title in page.charts) == 12 and "Only the first 12" in page.source
    )
