from tests.flows.user import DAYS, TRAINED_TO, events

COIN = "sklearn.dummy:DummyClassifier"


def test_only_a_refit_or_a_paired_win_takes_the_crown(user):
    def run(models):
        return user("run", "--file", user.prices, "--name", "crown", "--models", models, "--no-tune", "--folds", "2")

    assert run(COIN)["verdict"]["skill"] is False
    assert run("logistic")["promotion"]["reason"].startswith(f"It beat the champion, version 1 ({COIN})")
    assert user.aliases("crown") == {"champion": 2}

    assert run("linear_svm")["promotion"]["reason"].startswith("It did not beat the champion, version 2 (logistic)")
    assert user.aliases("crown") == {"champion": 2, "challenger": 3}
    assert "did not beat" in user.mlflow.get_model_version("crown", 3).tags["reason"]

    assert "refit" in run("logistic")["promotion"]["reason"]
    assert user.aliases("crown") == {"champion": 4, "challenger": 3}

    assert user("promote", 3, "--name", "crown")["champion"]["kind"] == "linear_svm"
    assert user.aliases("crown") == {"champion": 3}
    user("promote", 1, "--name", "crown")
    assert [user("rollback", "--name", "crown")["champion"]["version"] for _ in range(4)] == [3, 4, 2, 1]
    assert user.aliases("crown") == {"champion": 1, "challenger": 3}
    assert "no earlier champion" in user.refused("rollback", "--name", "crown")
    assert "Choose from: 1, 2, 3, 4" in user.refused("promote", 9, "--name", "crown")
    assert any("It beat" in message for message in events("model.promoted", "crown"))


def test_a_retrain_keeps_the_champions_kind_fresh(user):
    user("run", "--name", "prices", "--models", "linear_svm", "--end", DAYS[TRAINED_TO])
    assert user("daily", "--as-of", DAYS[-1])["retrained"]
    champion = user("status")["champion"]
    assert (champion["kind"], champion["data_end"]) == ("logistic", DAYS[-1])


def test_a_new_horizon_starts_a_new_line_and_the_old_one_is_still_scored(user):
    user("daily", "--as-of", DAYS[TRAINED_TO + 1])
    result = user("run", "--name", "prices", "--horizon", "3", "--end", DAYS[TRAINED_TO])
    assert (result["model_uri"], result["promotion"]["role"]) == ("models:/prices.direction-3/1", "champion")
    assert user("daily", "--as-of", DAYS[TRAINED_TO + 3])["ledger"] == {"forecasts": 3, "scored": 0}
    assert user.ledger().groupby("line")["outcome"].count().to_dict() == {"direction-1": 3, "direction-3": 0}
