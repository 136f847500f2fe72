# pfp: task/gym
name: gym
id: null  # of a registered gymnasium env; see docs/extending.md
kwargs: {}  # for its constructor, as in +task.kwargs.size=3
horizon: null  # steps in an episode. null: its max_episode_steps
