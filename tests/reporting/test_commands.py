import base64
import csv
import io
import json
import shlex
import shutil
from html.parser import HTMLParser

import av
import pytest

import pfp
from pfp.evaluation.summary import read_results, report
from pfp.runs.remote.model_card import model_card
from tests.commands import command, results, train

NASTY = "=<b>x|_%&[1]$"


@pytest.fixture(scope="module")
def original(pusht_data, tmp_path_factory):
    rollouts = ["rollout.episodes=1", "rollout.final_episodes=8", "rollout.max_steps=3", "rollout.interval=1ba"]
    options = [
        "task=pusht",
        f"data_path={pusht_data}",
        "max_duration=2ba",
        "rollout.in_process=true",
        "rollout.videos=0",
    ]
    return train(tmp_path_factory.mktemp("report") / "run", *options, *rollouts)


def variant(original, path, successes=0, curve=(0.0,), final=0.0, changes=None, **config):
    """A copy of the run with other settings and outcomes."""
    shutil.copytree(original, path, symlinks=True)
    record = json.loads((path / "run.json").read_text())
    scored = results(path / "rollouts/final")
    record["config"].update(config)
    for episode in scored["episodes"]:
        episode["success"] = episode["seed"] < 100_000 + successes
        episode["score"] = float(episode["success"])
    rows = [{"step": step, "rollout/score": value, "format_version": 1} for step, value in enumerate(curve, 1)]
    (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (path / "run.json").write_text(json.dumps(record))
    (path / "rollouts/final/results.json").write_text(json.dumps({**scored, "score": final, **(changes or {})}))
    return path


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_report_groups_seeds_and_keeps_names_as_text(original, tmp_path, capsys):
    variant(original, tmp_path / "a-0", curve=[0.9, 0.0, *[0.5] * 10], final=0.4, seed=0)
    variant(original, tmp_path / "a-1", curve=[0.7] * 3, final=0.6, seed=1, log_interval=5)
    variant(original, tmp_path / NASTY, final=0.2, n_action_steps=2)
    (tmp_path / "notes").mkdir()
    outcome = command(capsys, "report", f"runs={tmp_path}/*", f"out={tmp_path}/.tables/all")
    assert outcome.code == 0 and "0.500 ± 0.141" in outcome.out and "notes', which is no run" in outcome.out
    odd, group = csv.DictReader((tmp_path / ".tables/all/report.csv").open())
    assert [float(group[f"{name}_mean"]) for name in ("final", "best", "last_ten")] == pytest.approx([0.5, 0.8, 0.6])
    assert (group["runs"], group["seeds"], group["differs_in"]) == ("a-*", "2", "n_action_steps=4")
    assert (odd["runs"], odd["final_std"]) == ("'" + NASTY, "")
    assert r"=\<b\>x\|\_%\&\[1\]\$" in (tmp_path / ".tables/all/report.md").read_text()
    assert r"x\textbar{}\_\%\&{[}1{]}\$" in (tmp_path / ".tables/all/report.tex").read_text()
    assert (
        "nothing is overwritten" in command(capsys, "report", f"runs={tmp_path}/a-0", f"out={tmp_path}/.tables/all").err
    )
    variant(original, tmp_path / "a-2", seed=1)
    assert "count twice" in command(capsys, "report", f"runs={tmp_path}/a-*").err


def test_seeds_whose_names_share_no_beginning_are_all_named(original, tmp_path, capsys):
    variant(original, tmp_path / "first", seed=0)
    variant(original, tmp_path / "second", seed=1)
    assert "first, second" in command(capsys, "report", f"runs={tmp_path}/*", f"out={tmp_path}/.tables").out


def test_compare_pairs_episodes_and_films_the_flipped_ones_in_a_page_that_stands_alone(original, tmp_path, capsys):
    out = tmp_path / "page.html"
    run_a = variant(original, tmp_path / "a", successes=1)
    run_b = variant(original, tmp_path / NASTY, 8, changes={"obs_keys": ["<i>"]}, precision="<script>")
    outcome = command(capsys, "compare", f"a={run_a}", f"b={run_b}", f"out={out}", "videos=1")
    assert "B is better in score, by 0.875 (p = 0.016)" in outcome.out and "training-seed noise" in outcome.out
    assert "Unequal inputs" in outcome.err and "training length" not in outcome.err
    page = Page(out)
    assert NASTY in page.text and "<script>" in page.text and not {"script", "i"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert [source[:10] for source in sources] == ["data:image", "data:video", "data:video"]
    with av.open(io.BytesIO(base64.b64decode(sources[1].partition(",")[2]))) as video:
        assert video.streams.video[0].frames == 4
    assert "Seed 100001" in page.text and "it ends otherwise: failure" in page.text


def test_compare_says_when_it_cannot_tell_and_refuses_what_does_not_pair(original, tmp_path, capsys):
    def compare(name, **options):
        return command(
            capsys,
            "compare",
            f"a={original}",
            f"b={variant(original, tmp_path / name, **options)}",
            "videos=0",
            f"out={tmp_path}/{name}.html",
        )

    stored = results(original / "rollouts/final")
    assert "8 episodes are too few to tell" in compare("close", successes=2).out
    refusal = compare("seeds", changes={"episodes": stored["episodes"][1:]}).err
    assert "different seeds" in refusal and "compare those folders" in refusal
    assert "max_steps: was 3, is now 9" in compare("task", changes={"task": {**stored["task"], "max_steps": 9}}).err
    assert "malformed" in compare("twice", changes={"episodes": stored["episodes"] * 2}).err
    unequal = compare(
        "data", changes={"data": {**stored["data"], "training_episodes": 2}}, dataloader={"batch_size": 1}
    )
    assert "Unequal demonstrations" in unequal.err and "Unequal training length" in unequal.err


@pytest.mark.parametrize(("count", "verdict"), [(3, "at least 4 runs a side"), (4, "B is better")])
def test_groups_are_compared_over_their_runs(original, tmp_path, capsys, count, verdict):
    for seed in range(count):
        for side, successes in {"a": seed, "b": 8 - seed}.items():
            variant(
                original,
                tmp_path / f"{side}{seed}",
                successes,
                changes={"bundle_hash": f"{side}{seed}"},
                seed=seed,
                precision=side,
            )
    outcome = command(
        capsys, "compare", f"a={tmp_path}/a*", f"b={tmp_path}/b*", f"out={tmp_path}/page.html", "videos=0"
    )
    assert verdict in outcome.out and "over training seeds" in outcome.out and outcome.err == ""
    shutil.copytree(tmp_path / "a0/rollouts/final", tmp_path / "a0/eval/again")
    twice = command(capsys, "compare", f"a=[{tmp_path}/a0,{tmp_path}/a0/eval/again]", f"b={tmp_path}/b*")
    assert "two evaluations of one run" in twice.err


RANKED = {"ranking": {"proposals": 8}, "unranked": None}  # As release 0.1.0 stored it.


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"delay_steps": 4, "chunking": "blend"}, "delayed by 4 steps, joined by blend"),
        ({"ensemble": True}, "ensembled"),
        (RANKED, "ranked, the best of 8 chunks; not scored unranked"),
    ],
)
def test_wherever_a_score_is_shown_it_says_how_it_was_played(original, tmp_path, capsys, changes, words):
    def places(run):
        scored = read_results(run / "rollouts/final/results.json")
        out = tmp_path / f"of_{run.name}"
        return [
            report(scored, run),
            model_card(pfp.load(run).description, "lab/mine", 2, [scored]),
            command(capsys, "report", f"runs={run}", f"out={out}").out,
            *(file.read_text() for file in out.iterdir()),
            command(
                capsys, "compare", f"a={original}", f"b={run}", f"out={out}.html", f"videos={int(changes is RANKED)}"
            ).out,
            Page(out.with_suffix(".html")).text,
        ]

    assert [words in text for text in places(variant(original, tmp_path / "b", 1, changes=changes))] == [True] * 8
    if changes is RANKED:
        assert "without its ranker" in Page(tmp_path / "of_b.html").text
        assert not any(word in text for text in places(original) for word in ("delayed", "ensembled", "ranked"))


def test_the_advice_for_a_run_without_played_episodes_works_when_typed(original, arm_run, tmp_path, capsys):
    def compare(run):
        return command(capsys, "compare", f"a={original}", f"b={run}", "videos=0", f"out={tmp_path}/page.html")

    def advice_in(outcome):
        assert outcome.code == 2
        return shlex.split(outcome.err.rpartition(": pfp ")[2])

    recorded = shutil.copytree(arm_run, tmp_path / "no simulator", symlinks=True)
    assert command(capsys, *advice_in(compare(recorded)), "dataset.max_episodes=1").code == 0
    assert "Name one kind on both sides" in compare(recorded).err

    unplayed = variant(original, tmp_path / "not played")
    shutil.rmtree(unplayed / "rollouts")
    alike = ["rollout.episodes=8", "rollout.max_steps=3", "rollout.in_process=true", "rollout.videos=0"]
    assert command(capsys, *advice_in(compare(unplayed)), *alike).code == 0
    assert "not played/eval/" in compare(unplayed).out
    (tmp_path / "page.html").unlink()
    shutil.copytree(original / "rollouts/final", unplayed / "eval/again")
    assert compare(compare(unplayed).err.strip().splitlines()[-1].strip()).code == 0


def test_results_without_their_run_have_no_other_inputs(original, tmp_path, capsys):
    (tmp_path / "alone").mkdir()
    (tmp_path / "alone/results.json").write_text(json.dumps({**results(original / "rollouts/final"), "source": None}))
    outcome = command(capsys, "compare", f"a={original}", f"b={tmp_path}/alone", "videos=0", f"out={tmp_path}/x.html")
    assert outcome.code == 0 and "length cannot be compared" in outcome.err and "Unequal" not in outcome.err


def test_an_address_or_a_bundle_is_refused_with_the_command_that_scores_it(original, capsys):
    for side in ("s3://bucket/runs/mine", original / "final"):
        refusal = command(capsys, "compare", f"a={original}", f"b={side}")
        assert refusal.code == 2 and f"pfp eval checkpoint={side} out=FOLDER" in refusal.err


def test_a_card_publishes_the_scores_interval(original):
    stored = read_results(original / "rollouts/final/results.json")
    card = model_card(pfp.load(original).description, "lab/mine", 2, [stored])
    assert "({:.3f} to {:.3f})".format(*stored["score_interval"]) in card


def test_a_list_of_a_sweeps_runs_is_refused_with_how_to_quote_it(capsys):
    assert "runs=['A','B']" in command(capsys, "report", "runs=[lr-seed=0,lr-seed=1]").err


def test_report_names_the_backbone_that_was_built(original, tmp_path, capsys):
    variant(original, tmp_path / "a", backbone={"name": "pointnet", "fovea": 0.3})
    variant(original, tmp_path / "b", backbone={"name": "state"}, n_action_steps=2)
    outcome = command(capsys, "report", f"runs={tmp_path}/*")
    assert "n_action_steps=2" in outcome.out and "backbone" not in outcome.out, outcome
