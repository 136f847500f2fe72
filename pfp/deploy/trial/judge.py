"""The operator of a trial, who is asked the same questions whichever policy plays."""

from pfp.deploy.robot.operator import Operator
from pfp.deploy.robot.signals import Stops
from pfp.deploy.trial.pictures import StartPictures
from pfp.deploy.trial.progress import Progress
from pfp.runs.trials.record import Outcome

_ANSWERS: dict[str, Outcome] = {"y": "success", "yes": "success", "n": "failure", "no": "failure", "s": "spoilt"}
_TO_START = "Press Enter to start. Enter again ends the episode, and Ctrl-C stops. "
_REDRAW = "p"


class Judge(Operator):
    """Each judgement is stored as it is given.

    Attributes:
        pictures: None until a robot with a camera is connected.
    """

    def __init__(self, stops: Stops, progress: Progress) -> None:
        super().__init__(stops)
        self._progress = progress
        self.pictures: StartPictures | None = None

    def set_up_the_scene(self) -> None:
        turn = self._progress.turn
        record = self._progress.record
        heading = f"Start {turn.start + 1} of at most {record.starts}, turn {turn.place + 1} of {len(record.policies)}."
        if turn.place == 0:
            advice = "" if self.pictures else " The robot has no camera, so mark where things are."
            self._ask(f"{heading} Set up a new scene.{advice}\n{_TO_START}")
            if self.pictures:
                self.pictures.keep(turn.start)
        elif self.pictures and self.pictures.has(turn.start):
            question = (
                f"{heading} Set up the same scene again. {self.pictures.guide} shows it as it was, as it is, and the "
                f"difference; {_REDRAW} and Enter draws that anew.\n{_TO_START}"
            )
            self.pictures.draw_guide(turn.start)
            while self._ask(question) == _REDRAW:
                self.pictures.draw_guide(turn.start)
        else:
            self._ask(f"{heading} Set up the same scene again.\n{_TO_START}")

    def was_success(self) -> bool:
        return self.judge() == "success"

    def judge(self, preface: str = "") -> Outcome:
        question = f"{preface}Did it succeed? [y/n, or s if something other than the policy spoilt it] "
        while (answer := self._ask(question)) not in _ANSWERS:
            pass
        self._progress.judge(_ANSWERS[answer])
        return _ANSWERS[answer]
