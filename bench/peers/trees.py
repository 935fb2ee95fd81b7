"""CatBoost or LightGBM with its defaults, told which columns are categories."""

import argparse
import json
import time

import catboost
import lightgbm
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["catboost", "lightgbm"])
    parser.add_argument("train", help="Parquet, with a column `label` and text for categories")
    parser.add_argument("test")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    train, test = pd.read_parquet(args.train), pd.read_parquet(args.test)
    labels, test_labels = train.pop("label"), test.pop("label")
    categories = list(train.select_dtypes(exclude="number"))
    if args.library == "catboost":
        model = catboost.CatBoostClassifier(
            cat_features=categories, random_seed=args.seed, verbose=False, allow_writing_files=False
        )
    else:
        model = lightgbm.LGBMClassifier(random_state=args.seed, verbose=-1)
        for name in categories:
            train[name] = train[name].astype("category")
            test[name] = test[name].where(test[name].isin(train[name])).astype(train[name].dtype)

    start = time.process_time()
    scores = model.fit(train, labels).predict_proba(test)[:, 1]
    result = {
        "cpu_seconds": time.process_time() - start,
        "auc": roc_auc_score(test_labels, scores),
        "logloss": log_loss(test_labels, scores),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
