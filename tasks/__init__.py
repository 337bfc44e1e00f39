"""Thin Prefect tasks, and plain adapters for MLflow and Optuna."""

import os

# The libraries read these when first imported, and that always happens through this package.
os.environ.update(
    DO_NOT_TRACK="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_UV_AUTO_DETECT="false",  # or it copies the current folder's lock file into every model
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
)
# When cores are shared, threads that spin while they wait slow a small model down tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # its logs are in its UI
