import sys

from pfp.deploy.robot.finding import build_robot


def test_a_class_is_found_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "bench_arm.py").write_text("Arm = dict\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    assert build_robot("bench_arm:Arm", {"port": 1}) == {"port": 1}
