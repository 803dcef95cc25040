"""Internal: starts and stops Prefect and MLflow, each as a subprocess on 127.0.0.1 that ends with its parent.

`prefect_server` provides a server for one command, and `up` keeps servers and a worker running for the schedules.
"""
