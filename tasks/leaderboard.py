"""A study's best trials as a table."""

from typing import Any

from optuna import Study

from tasks.studies import best_first

_ROWS = 20


def leaderboard(study: Study) -> list[dict[str, Any]]:
    rows = []
    for trial in best_first(study)[:_ROWS]:
        config, result = trial.user_attrs["config"], trial.user_attrs["result"]
        rows.append(
            {
                "trial": trial.number,
                "dev BLEU": round(result["dev_bleu"], 2),
                "dev chrF": round(result["dev_chrf"], 2),
                "architecture": config["model.architecture"],
                "attention": config.get("model.attention", ""),
                "width": config.get("model.width", ""),
                "learning rate": float(f"{config['train.learning_rate']:.2g}"),
                "dropout": round(config["train.dropout"], 2),
                "sentences/s": round(result["sentences_per_second"]),
                "role": trial.user_attrs.get("role", "sampled"),
            }
        )
    return rows
