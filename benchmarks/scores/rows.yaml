# The tables of docs/results.md. A row is `pfp train` with these arguments, or `pfp eval` of the row that it comes `after`,
# or of its `run`.
# The column that reproduce.py does not know holds `about`.
# `leaves_out` is the collecting or caching that a row needs, but that its recorded minutes lack.

recipe:
  columns: [Observes; demonstrations trained on, Success, Episodes, Minutes, Commit]
  rows:
    can_flow: {train: task=can seed=0 rollout.videos=0, episodes: 50, about: Cloud; 90}
    can_flow_seed_1: {train: task=can seed=1 rollout.videos=0, episodes: 50, about: Cloud; 90, leaves_out: collecting}
    can_flow_seed_2: {train: task=can seed=2 rollout.videos=0, episodes: 50, about: Cloud; 90, leaves_out: collecting}
    aloha_flow: {train: task=aloha obs_mode=rgb seed=0 rollout.videos=0, episodes: 50, about: One camera; 45, leaves_out: collecting}
    aloha_flow_seed_1: {train: task=aloha obs_mode=rgb seed=1 rollout.videos=0, episodes: 50, about: One camera; 45, leaves_out: collecting}
    aloha_flow_seed_2: {train: task=aloha obs_mode=rgb seed=2 rollout.videos=0, episodes: 50, about: One camera; 45, leaves_out: collecting}

recipe_pusht:
  columns: [Observes, Score, Success, Episodes, Minutes, Commit]
  rows:
    pusht_recipe: {train: task=pusht model.features=pusht_corners seed=0 rollout.videos=0, episodes: 100, about: LeRobot's inputs}
    pusht_recipe_seed_1: {train: task=pusht model.features=pusht_corners seed=1 rollout.videos=0, episodes: 100, about: LeRobot's inputs}
    pusht_recipe_seed_2: {train: task=pusht model.features=pusht_corners seed=2 rollout.videos=0, episodes: 100, about: LeRobot's inputs}

arms:
  columns: [Task; observes, Success, Episodes, Minutes, Commit]
  rows:
    lift_flow: {train: +experiment=lift_flow, episodes: 100, about: Lift; a cloud}
    lift_flow_seed_1: {train: +experiment=lift_flow seed=1, episodes: 100, about: The same, leaves_out: collecting}
    lift_flow_seed_2: {train: +experiment=lift_flow seed=2, episodes: 100, about: The same, leaves_out: collecting}
    lift_flow_other_cloud: {after: lift_flow, eval: task.other_scene_cloud=true, episodes: 50, about: Lift; another scene's cloud}
    lift_dp3: {train: +experiment=lift_dp3, episodes: 100, about: Lift; a cloud, leaves_out: collecting}
    square_flow: {train: +experiment=square_flow, episodes: 100, about: Square; a cloud}
    lift_diffusion_rgb: {train: +experiment=lift_diffusion_rgb, episodes: 100, about: Stock Lift; two cameras}
    lift_patch_diffusion: {train: +experiment=lift_patch_diffusion, episodes: 100, about: "Stock Lift; their patch tokens, and no state", leaves_out: collecting}
    lift_gr1: {train: +experiment=lift_gr1, episodes: 100, about: Stock Lift; two cameras, leaves_out: collecting}
    lift_uwm: {train: +experiment=lift_uwm, episodes: 100, about: Stock Lift; two cameras, leaves_out: collecting}
    aloha_act: {train: +experiment=aloha_act, episodes: 100, about: ALOHA's transfer; one camera}
    aloha_act_seed_1: {train: +experiment=aloha_act seed=1, episodes: 100, about: The same, leaves_out: collecting}
    aloha_act_seed_2: {train: +experiment=aloha_act seed=2, episodes: 100, about: The same, leaves_out: collecting}
    cube_flow: {train: +experiment=cube_flow, episodes: 100, about: Cube stacking; the state}
    blockpush_vqbet: {train: +experiment=blockpush_vqbet, episodes: 100, about: Block pushing; the state}
    mt10_flow: {train: +experiment=mt10_flow, episodes: 200, about: All of MT10; the state and a sentence}

pusht:
  columns: [Method, Score, Final coverage, Success, Episodes, Minutes, Commit]
  rows:
    pusht_flow: {train: +experiment=pusht_flow, episodes: 200, about: "Flow, in 2 steps"}
    pusht_flow_seed_1: {train: +experiment=pusht_flow seed=1, episodes: 200, about: The same}
    pusht_flow_seed_2: {train: +experiment=pusht_flow seed=2, episodes: 200, about: The same}
    pusht_flow_10_steps: {train: +experiment=pusht_flow_10_steps, episodes: 200, about: "Flow, in 10 steps"}
    pusht_diffusion: {train: +experiment=pusht_diffusion, episodes: 100, about: Diffusion}
    pusht_vqbet: {train: +experiment=pusht_vqbet, episodes: 100, about: VQ-BeT}

patch_policy:
  columns: [Head, Final coverage, Score, Episodes, Minutes, Commit]
  rows:
    pusht_patch_vqbet: {train: +experiment=pusht_patch_vqbet, episodes: 100, about: VQ-BeT, leaves_out: 14 of caching}
    pusht_patch_flow: {train: +experiment=pusht_patch_flow, episodes: 100, about: Flow, leaves_out: 14 of caching}

planning:
  columns: [Goals, Success, Random actions, Episodes, Minutes, Commit]
  rows:
    pusht_prejepa:
      {train: +experiment=pusht_prejepa, episodes: 100, about: Held out, leaves_out: 8 of collecting and 26 of caching}
    pusht_lewm: {train: +experiment=pusht_lewm, episodes: 100, about: Held out, leaves_out: 8 of collecting}
    point_maze_dino_wm: {train: +experiment=point_maze_dino_wm, episodes: 100, about: "Drawn, hard"}
    wall_dino_wm: {train: +experiment=wall_dino_wm, episodes: 100, about: "Drawn, hard"}

ranking:
  columns: [Executes, Score, Final coverage, Episodes, Minutes, Commit]
  rows:
    pusht_flow_weak:
      train: +experiment=pusht_flow_10_steps max_duration=1000ba n_action_steps=8
      episodes: 100
      about: Its one chunk
    pusht_ranker: {after: pusht_flow_weak, train: +experiment=pusht_ranker}
    pusht_flow_ranked:
      after: pusht_ranker
      run: pusht_flow_weak
      eval: ranker=ckpt/pusht_ranker proposals=8
      episodes: 100
      about: The best of 8, by the world model
