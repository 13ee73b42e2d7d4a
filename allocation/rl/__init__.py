"""The reinforcement-learning allocator: environment, policy, learners and the walk forward."""
