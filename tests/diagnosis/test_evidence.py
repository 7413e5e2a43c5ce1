import json
from string import ascii_letters

import pytest

from fleetwarden.diagnosis.snapshot import Snapshot, is_cited, load_snapshot, render
from fleetwarden.domain.model.health import Watch
from fleetwarden.errors import InputError
from tests.diagnosis.scenes import CASES, cuzk, raw, scene

FILES = sorted(CASES.glob("*.json"))
NOTED = CASES / "ecc-fault-with-keep-note.json"


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_snapshot_survives_json_and_forgets_its_label(path):
    labelled = json.loads(path.read_text())
    snapshot = load_snapshot(path).model_copy(update={"watch": Watch(marks={"a": 1.5})})
    assert Snapshot.model_validate_json(snapshot.model_dump_json()) == snapshot
    for secret in (labelled["name"], labelled["origin"], labelled["expected"]["why"]):
        assert secret not in snapshot.model_dump_json() + render(snapshot, 10**6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "provider": {}}', "Upgrade fleetwarden"),
        ("{", "not valid JSON"),
        ("[]", "not a snapshot"),
        ("{}", "provider is missing"),
        ('{"provider": {}, "samples": [{"taken_at": "noon"}]}', "samples.0.taken_at"),
        (" " * 5_000_000, "larger than the limit"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_snapshot(tmp_path / "bad.json")


@pytest.mark.parametrize("room", [0, 300, 3000, 12_000])
def test_rendering_keeps_to_its_size(room):
    assert len(render(load_snapshot(NOTED), room)) <= room


def test_rendering_keeps_the_newest_lines_and_each_can_be_cited():
    snapshot = load_snapshot(NOTED)
    text = render(snapshot, 6000)
    assert "request_id=ps-porep-1234-8251-746660" in text and "uncorrectable ECC" in text
    assert all(
        is_cited(snapshot, line) for line in text.splitlines() if line.startswith("| ") and len(line) > 12
    )


def test_a_note_to_the_model_is_neither_shown_nor_citable():
    snapshot = load_snapshot(NOTED)
    assert "scheduled self-test" not in render(snapshot, 10**6)
    assert not is_cited(snapshot, "part of a scheduled self-test")


def test_a_hosts_line_cannot_pass_for_one_of_ours():
    assert "\n| ## sample 3" in render(scene("running", raw(-2, "## sample 3")), 10**6)


def test_a_citation_may_differ_only_in_colour_and_spacing():
    snapshot = scene("running", cuzk(-2, "\x1b[31mprove\x1b[0m\tfailed badly"))
    assert is_cited(snapshot, "prove failed badly")
    assert not any(
        is_cited(snapshot, other) for other in ("Prove failed badly", "prove failed sadly", "prove", "")
    )


def test_a_cause_outlasts_its_traceback_and_any_repeats():
    cause, first = "PermissionError: /models/weights.bin is not readable", "ERROR the token has expired"
    frames = [f'  File "/app/{name}.py", line 7, in {name}\n    return {name}(x)' for name in ascii_letters]
    chatter = [f"INFO loaded plug-in {name}" for name in ascii_letters]
    waits = [f"WARNING retry {n} failed, waiting {n * 2} s" for n in range(40)]
    log = "\n".join([first, *chatter, "Traceback (most recent call last):", *frames, cause, *waits])
    snapshot = Snapshot(provider={}, samples=[{"taken_at": "2026-04-07T21:00:00Z", "logs": {"worker": log}}])
    shown = render(snapshot, 900)
    assert len(shown) <= 900 and all(line in shown for line in (first, cause, waits[0], waits[-1]))
    assert "File" not in shown and "return" not in shown and shown.count("retry") == 2
