"""What `pfp run` prints at its end."""

from pfp.core.errors import counted
from pfp.core.scores import wilson_interval
from pfp.deploy.robot.episodes import EpisodePlayer
from pfp.deploy.robot.replay import ReplayedRobot


def report(player: EpisodePlayer, record: str | None) -> str:
    episodes = player.episodes
    if not episodes:
        return "Every episode was discarded." if player.discarded else "No episode was played."
    successes = sum(episode["success"] for episode in episodes)
    low, high = wilson_interval(successes, len(episodes))
    lines = [f"Success in {successes} of {counted(len(episodes), 'episode')} (95% interval {low:.1%} to {high:.1%})."]
    if isinstance(player.robot.connection.driver, ReplayedRobot):
        lines = [player.robot.connection.driver.summary()]
    if player.dry_run:
        lines = ["It was a dry run, and nothing was sent."]
    if player.takeover:
        corrected = [episode["corrected_steps"] for episode in episodes if episode["corrected_steps"]]
        unaided = sum(episode["success"] and not episode["corrected_steps"] for episode in episodes)
        lines.append(
            f"You corrected {len(corrected)} of them, for {sum(corrected)} steps, and {unaided} succeeded without you."
        )
    if player.discarded:
        lines.append(f"{player.discarded} more were discarded.")
    if stopped := sum("stopped_by" in episode for episode in episodes):
        lines.append(f"{stopped} of the episodes were cut short.")
    if player.ticker:
        timing = player.ticker.summary()
        jitter = "{median:.1f} ms in the median, {p99:.1f} at the 99th percentile and {most:.1f} at most"
        lines.append(f"{timing['missed']} of {timing['ticks']} ticks were missed.")
        lines.append(f"Ticks were late by {jitter.format(**timing['jitter_ms'])}.")
    late_steps = sum(episode["late_steps"] for episode in episodes)
    limited_steps = player.robot.fit.limit.limited_steps
    lines.append(f"A chunk was late in {late_steps} steps, and max_change held back {limited_steps}.")
    if player.recorder is not None:
        lines.append(f"{record} now holds {counted(len(player.recorder), 'episode')}.")
    return "\n".join(lines)
