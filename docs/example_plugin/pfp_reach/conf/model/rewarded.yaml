name: rewarded
width: 128
reward: reward  # a column, such as next.reward, or an episode's attribute
temperature: 0.25  # the lower, the more it prefers the best-rewarded chunks
