"""Putting every test to a policy, and ordering what they find."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pfp.core.errors import PfpError, counted
from pfp.diagnostics.causes import figures
from pfp.diagnostics.causes.demonstrations import Demonstrations
from pfp.diagnostics.causes.departures import DemonstratedRange, Departure
from pfp.diagnostics.causes.deployment import deployment_findings
from pfp.diagnostics.causes.findings import Finding
from pfp.diagnostics.causes.harm import HARMFUL_SCORE, Suspect, rank_demonstrations
from pfp.diagnostics.causes.learning import brief_training, error_summary, learning_findings, mean_errors
from pfp.diagnostics.causes.probe import probe
from pfp.diagnostics.causes.recording import idle_findings, replay_findings, timing_findings
from pfp.diagnostics.causes.retraining import Retraining
from pfp.diagnostics.causes.timing import fit_response
from pfp.diagnostics.causes.trials import Trial, simulated_trials
from pfp.models.policy import Policy
from pfp.tasks.base import SimulatedTask

_WORKING_RATE = 0.9  # By the task's metric. Such a policy has learnt enough, whatever its errors are.
_HARMFUL_SHARE = 0.1  # Of the demonstrations. Every dataset has a few odd ones, which are only listed.
_SHOWN_SUSPECTS = 12
_SHOWN_DEPARTURES = 4
_TIME_ALLOWED = 3  # Times the longest demonstration, for a rollout.


@dataclass
class Diagnosis:
    """All that a report says.

    Attributes:
        findings: The likeliest first.
        checked: A sentence on each thing that was measured, or could not be.
        ranking: Every demonstration, the most suspect first.
        pictures: A PNG of the first few that look harmful, by their numbers.
        exclusion: The override that leaves all those out, beside any that the run left out.
    """

    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    ranking: list[Suspect] = field(default_factory=list)
    pictures: dict[int, bytes] = field(default_factory=dict)
    exclusion: str | None = None
    departures: list[Departure] = field(default_factory=list)

    @property
    def suspects(self) -> list[Suspect]:
        return [suspect for suspect in self.ranking if suspect.score >= HARMFUL_SCORE]


@dataclass(frozen=True)
class Simulation:
    """A simulator, and how many demonstrations to replay and episodes to play in it."""

    task: SimulatedTask
    replays: int
    rollouts: int


def diagnose(
    model: Policy,
    demos: Demonstrations,
    retraining: Retraining,
    simulation: Simulation | None,
    robot_trials: Sequence[Trial],
    why_not_simulated: str = "",
) -> Diagnosis:
    diagnosis = Diagnosis()
    probed = probe(model, demos)
    response = fit_response(demos)
    held_out = int((~demos.is_trained_on).sum()) + len(demos.validation or ())
    diagnosis.checked.append(
        f"Predicted {len(probed.steps):,} steps of {counted(len(demos), 'episode')}. {held_out} are held out."
    )
    if response is None:
        diagnosis.checked.append("The actions' timing was not measured: that needs an observed state apart from them.")
    findings = [*timing_findings(response, demos, retraining), *idle_findings(demos, model.n_action_steps, retraining)]

    trials = list(robot_trials)
    if trials:
        findings += deployment_findings(trials, demos, model.description["names"])
        diagnosis.checked.append(f"On the robot, {_successes(trials)}")
    if simulation:
        findings += _replay(diagnosis, demos, simulation, retraining)
        trials += _roll_out(diagnosis, model, demos, simulation)
    else:
        diagnosis.checked.append(f"Nothing was simulated. {why_not_simulated}".strip())

    diagnosis.ranking = rank_demonstrations(demos, probed, response)
    _show_suspects(diagnosis, demos)
    judged: list[float] = [trial.success for trial in robot_trials or trials if trial.success is not None]
    if simulation and not robot_trials and simulation.task.metric == "score":
        judged = [trial.score or 0 for trial in trials]
    if not judged or np.mean(judged) < _WORKING_RATE:
        errors = mean_errors(probed, demos, probe(model, demos.validation) if demos.validation else None)
        diagnosis.checked.append(error_summary(errors))
        findings += learning_findings(errors, probed, demos, retraining)
        findings += _harm_findings(diagnosis, demos, retraining)
        if judged and not findings:
            findings += brief_training(errors, retraining)
    diagnosis.findings = _joined_by_cause(findings)

    failures = [trial for trial in trials if not trial.success][:_SHOWN_DEPARTURES]
    if failures and len(demos) > 1:
        diagnosis.departures = list(map(DemonstratedRange(model, demos, probed).departure_of, failures))
    return diagnosis


def _successes(trials: Sequence[Trial]) -> str:
    return f"{sum(bool(trial.success) for trial in trials)} of {len(trials)} episodes succeed."


def _replay(
    diagnosis: Diagnosis, demos: Demonstrations, simulation: Simulation, retraining: Retraining
) -> list[Finding]:
    if not simulation.replays:
        return []
    try:
        simulation.task.for_recording().recorded_start(demos.episodes, 0)
    except PfpError as error:
        diagnosis.checked.append(f"No demonstration was replayed: {error}")
        return []
    summary, findings = replay_findings(demos, simulation.task, simulation.replays, retraining)
    diagnosis.checked.append(summary)
    return findings


def _roll_out(diagnosis: Diagnosis, model: Policy, demos: Demonstrations, simulation: Simulation) -> list[Trial]:
    if not simulation.rollouts:
        return []
    max_steps = min(simulation.task.max_steps, _TIME_ALLOWED * int(demos.table.lengths.max()))
    trials = list(simulated_trials(model, simulation.task, simulation.rollouts, max_steps))
    how = "ensembled, " if model.description["ensemble"] else ""
    sentence = f"In the simulator, {how}within {max_steps} steps, {_successes(trials)}"
    if simulation.task.metric == "score":
        sentence += f" The score is {np.mean([trial.score or 0 for trial in trials]):.2f}."
    diagnosis.checked.append(sentence)
    return trials


def _show_suspects(diagnosis: Diagnosis, demos: Demonstrations) -> None:
    spec = demos.spec
    table = demos.table
    for suspect in diagnosis.suspects[:_SHOWN_SUSPECTS]:
        of_its_task = [
            other for other in diagnosis.ranking if demos.tasks[other.episode] == demos.tasks[suspect.episode]
        ]
        last_row = np.array([table.first_rows[suspect.episode] + table.lengths[suspect.episode] - 1])
        frames = [table.columns[camera.key][last_row][0] for camera in spec.of_kind("image")[:1]]
        actions = [demos.vectors(spec.action_key, shown.episode) for shown in (suspect, of_its_task[-1])]
        names = table.names.get(spec.action_key)
        diagnosis.pictures[suspect.number] = figures.suspect(actions[0], actions[1], next(iter(frames), None), names)
    if diagnosis.suspects:
        numbers = [suspect.number for suspect in diagnosis.suspects]
        diagnosis.exclusion = demos.episodes.options.choice.word_to_exclude(numbers)


def _harm_findings(diagnosis: Diagnosis, demos: Demonstrations, retraining: Retraining) -> list[Finding]:
    if diagnosis.exclusion is None or len(diagnosis.suspects) < max(2, _HARMFUL_SHARE * len(demos)):
        return []
    evidence = f"{len(diagnosis.suspects)} of {len(demos)} stand far out from the rest."
    advice = "Look at them below, and leave out those that you would not want copied."
    command = retraining.command(diagnosis.exclusion)
    return [Finding("harmful_demonstrations", evidence, advice, command)]


def _joined_by_cause(findings: Sequence[Finding]) -> list[Finding]:
    """Keep one finding for each cause, with the evidence of all. The last one's command is the best informed."""
    joined: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.rank):
        earlier = joined.get(finding.cause)
        if earlier:
            finding = replace(
                finding, evidence=f"{earlier.evidence} {finding.evidence}", picture=earlier.picture or finding.picture
            )
        joined[finding.cause] = finding
    return list(joined.values())
