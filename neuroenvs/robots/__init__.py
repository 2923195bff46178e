"""Robot files, URDF and MJCF, as trees of rigid links. Only reading one imports MuJoCo."""
