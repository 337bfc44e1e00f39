"""Prefect flows and their deployments."""

import tasks  # noqa: F401 (it turns Prefect's telemetry off, so it has to be imported first)
