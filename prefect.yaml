# The deployments of one study. `nextbar up` and `nextbar deploy` make these for every study in a workspace.
name: nextbar

# nextbar is installed where the worker runs, so there is no code to fetch.
pull: []

deployments:
  - name: "{{ $NEXTBAR_STUDY }}"
    description: Refresh the bars, score earlier forecasts, forecast, and retrain when due.
    entrypoint: nextbar.flows.daily.daily
    tags: [nextbar-unattended]
    schedules:
      # Every day: some markets trade at weekends, and on a holiday the flow adds nothing.
      - cron: "0 18 * * *"
        timezone: America/New_York
        slug: after-the-close
    parameters: &study
      name: "{{ $NEXTBAR_STUDY }}"
      workspace: "{{ $NEXTBAR_WORKSPACE }}"
    # No concurrency limit: a lock in the workspace keeps a study's runs apart, and cannot outlive its process.
    work_pool: &pool
      name: nextbar

  - name: "{{ $NEXTBAR_STUDY }}"
    description: Compare the models again on the latest bars, and promote the result if it earns it.
    entrypoint: nextbar.flows.train.train
    tags: [nextbar-unattended]
    schedules:
      - cron: "0 8 * * 6"
        timezone: America/New_York
        slug: weekly
    parameters: *study
    work_pool: *pool

  - name: "{{ $NEXTBAR_STUDY }}"
    description: Trade a run's out-of-sample predictions. Choose "Custom run" to set the strategy and costs.
    entrypoint: nextbar.flows.backtest.backtest
    parameters: *study
    work_pool: *pool

  - name: "{{ $NEXTBAR_STUDY }}"
    description: Try a variant of the study, and compare the two. Choose "Custom run" to say what changes.
    entrypoint: nextbar.flows.experiment.experiment
    parameters: *study
    work_pool: *pool

  - name: "{{ $NEXTBAR_STUDY }}"
    description: List today's orders. Choose "Custom run" to give your capital and holdings.
    entrypoint: nextbar.flows.orders.orders
    parameters: *study
    work_pool: *pool
