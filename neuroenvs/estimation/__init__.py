"""The Kalman filter, and its uses: a state from a history, tracking, and adaptation."""
