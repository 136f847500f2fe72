# pfp: serve
# Serves a model over a websocket, in the protocol of openpi's client. Each connection has a Controller of its own.

defaults:
  - command
  - _self_

run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder, a bundle, or a run's Composer checkpoint; or an s3:// or hf:// address
model: {}  # changes that need no retraining, such as model.steps=4
device: auto  # cpu, cuda or mps

host: 127.0.0.1  # any but a loopback address needs a token
port: 8000  # 0: a free one
token: null  # the clients' api_key. null: $PFP_TOKEN, which other users cannot see in the list of processes
reply: step  # a message a step, answered by one action. chunk: answered by a whole chunk, which the client executes
max_message_mb: 16
seed: 0  # the rest are the Controller's. A RemoteController may choose the first four itself
latency_steps: 0
clamp: null  # actions stay near their recorded range. true: inside it. false: free
guard: true  # refuse inputs far outside the training range, and a dead camera's
ranker: null  # a world model's run folder, bundle or address. Of the policy's chunks, it picks the one nearest to the goal
proposals: 16  # the chunks that it chooses among
