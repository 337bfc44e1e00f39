"""Prefect, MLflow and the workers, as processes of this machine."""
