"""What is asked of a system: starts, observations and costs. A reward is minus a cost."""
