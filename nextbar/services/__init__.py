"""Internal: starts and stops Prefect and MLflow, each as a subprocess on 127.0.0.1 that ends with its parent.

`processes` provides a Prefect server for one command. `up` keeps the servers and a worker running for schedules.
`warm` and `warm_process` keep the libraries loaded between commands.
`schedules` says which deployments the studies need, and `deploying` makes them. `sharing` makes a shared workspace.
"""
