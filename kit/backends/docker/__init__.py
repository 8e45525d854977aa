"""The backend that executes runs in a Docker container, and the Docker helpers that other backends share."""
