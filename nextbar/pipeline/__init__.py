"""Internal: the stages and all their policy, with no Prefect."""
