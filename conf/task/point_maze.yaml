# pfp: task/point_maze
name: point_maze
demos: 250  # exploratory episodes, collected on first use, unless data_path is given
demo_steps: 60
image_size: null  # a side. null: the dataset's, or else 224
horizon: 100  # the step budget of an episode
goal_source: state  # state: both ends are drawn. dataset or random_actions: those lead on from a held-out state. Or file
hard_goals: true  # draw only goals that no straight move of the agent reaches
goal_steps: 25  # how many actions lead there
goals_from: null  # the dataset with the held-out episodes. null: the first that is trained on
goal_file: null  # an .npz with the states start and goal, a row an episode
goal_check_interval: 1  # success is judged only after every so many steps
stop_at_goal: false  # end an episode once it has succeeded, which saves time and changes no success
